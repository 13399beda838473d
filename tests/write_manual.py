"""Writes `man/` again: `python -m tests.write_manual`."""

from cas.cli.main import app
from cas.cli.manual import all_pages
from tests.support import PROJECT

if __name__ == "__main__":
    for file, roff in all_pages(app).items():
        (PROJECT / "man" / file).write_text(roff)
