"""The plumbing and the real git answer one table of calls alike."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import CAS, write

FILES = {"a": "one\n", "b": "two", "d/x": "1", "d/sub/y": "#!/bin/sh\n", "d/sub.txt": "3", "d/sub0": "4"}
# Calls follow each other after `;`. What stands after `<` is the input.
CALLS = """
hash-object a b
hash-object --stdin a < two
hash-object nope
cat-file -t $A; cat-file -s $A; cat-file -p $A; cat-file -e $A; cat-file -t $D
cat-file -p refs/roots/b; cat-file -p refs/roots/d:sub/y
cat-file -e $ABSENT; cat-file -p $ABSENT; cat-file -t nope; cat-file -t; cat-file -t -s $A
cat-file --batch-check < $A\\nnope\\n$ABSENT\\n
cat-file --batch-check < $A
cat-file --batch-check < \\n$A\\r\\n\\n
cat-file --batch-check <
cat-file --batch < $A\\nrefs/roots/b\\nnope\\n
ls-tree $D; ls-tree -r $D; ls-tree --name-only $D; ls-tree -r -l $D; ls-tree $D:sub
ls-tree $A; ls-tree nope
rev-parse refs/roots/a refs/roots/b $D:sub $D:sub/; rev-parse --verify $A
rev-parse --verify nope; rev-parse --verify -q nope; rev-parse --verify $A $B; rev-parse --verify -q $A $B
show-ref; show-ref a; show-ref b a; show-ref roots/a; show-ref oots/a; show-ref --hash b; show-ref -q a
show-ref --verify refs/roots/b refs/roots/a refs/roots/b; show-ref --verify; show-ref --verify a
show-ref --verify refs/roots/a refs/roots/nope refs/roots/b; show-ref --verify -q refs/roots/nope
update-ref refs/roots/n $A; update-ref refs/roots/n $B $A; update-ref refs/roots/n $A $A; show-ref n
update-ref refs/roots/n $A $ZERO; update-ref refs/roots/n $B $ZERO; update-ref refs/roots/n $B ''; show-ref n
update-ref refs/roots/n $A $B; update-ref refs/roots/n $ABSENT; update-ref refs/roots/n; show-ref n
update-ref refs/roots/a $ZERO $B; update-ref refs/roots/a $ZERO $A; update-ref refs/roots/n $ZERO; show-ref
update-ref refs/roots/a $ZERO $ZERO; show-ref
update-ref -d refs/roots/a $B; update-ref -d refs/roots/a $A; update-ref -d refs/roots/a; show-ref
update-ref -d refs/roots/a $ZERO; update-ref -d refs/roots/n $A; show-ref
"""


def run(words, stdin=""):
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(words, input=stdin.encode(), capture_output=True, env=environment)


def set_up(store):
    """For each tool, the ids that have names here."""
    write(FILES)
    run(["git", "init", "-q", "--object-format=sha256"]), run(["git", "add", *FILES])
    top = run(["git", "write-tree"]).stdout.decode().strip()
    ids = {"git": {}, "cas": {}}
    for path in ("a", "b", "d", "d/sub", *list(FILES)[2:]):
        name, (ref, _, inner) = path.upper().replace("/", "_"), path.partition("/")
        ids["git"][name] = run(["git", "rev-parse", f"{top}:{path}"]).stdout.decode().strip()
        ids["cas"][name] = store.rev_parse(f"{ref}:{inner}") if inner else store.add(Path(path)).id
        run(["git", "update-ref", f"refs/roots/{ref}", ids["git"][ref.upper()]])
    return {tool: {"ZERO": "0" * 64, "ABSENT": "1" * 64, **own} for tool, own in ids.items()}


def answer(tool, call, ids):
    line, _, stdin = re.sub(r"\$(\w+)", lambda match: ids[match[1]], call).partition("<")
    done = run(
        [*(CAS if tool == "cas" else [tool]), *shlex.split(line)], stdin.strip().encode().decode("unicode_escape")
    )
    names = {id: name for name, id in ids.items()}
    return done.returncode, re.sub("[0-9a-f]{64}", lambda match: names.get(match[0], match[0]), done.stdout.decode())


@pytest.mark.parametrize("calls", CALLS.strip().splitlines())
def test_as_git_does(store, calls):
    ids = set_up(store)
    ours, theirs = ([(call, *answer(tool, call, ids[tool])) for call in calls.split(";")] for tool in ("cas", "git"))
    assert [each for each in ours if each not in theirs] == [each for each in theirs if each not in ours]
    assert ours == theirs
