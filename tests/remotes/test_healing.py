import io
import os
from pathlib import Path

import pytest

from tests.support import flip_byte, problems, segments, write


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("harm", [lambda path: flip_byte(path, path.stat().st_size // 2), os.unlink])
def test_a_pull_mends_what_is_damaged(store, cli, small_blocks, monkeypatch, harm, is_large):
    store.add(rows := problems(300), name="rows")
    store.add(rows[:200], name="rows")
    store.split("rows")
    write({f"f/{n}.txt": os.urandom(900).hex() for n in range(5)})
    store.add("f")
    store.add_remote("origin", "../remote")
    store.push()
    for segment in [each for each in segments() if each.read_bytes()[:4] == b"(\xb5/\xfd"]:
        harm(segment)
    if is_large:
        monkeypatch.setattr("cas.fsck.damage.ALWAYS_CHECKED_BYTES", -1)
        assert "mended" not in cli("pull").err
        assert "cas pull" in cli("fsck", status=1).err
    assert "mended" in cli("pull").err
    assert store.fsck().ok and "mended" not in cli("pull").err
    assert list(store.dataset("rows@{1}", purpose="p")) == rows
    store.export("f:3.txt", out := io.BytesIO())
    assert out.getvalue() == Path("f/3.txt").read_bytes()
