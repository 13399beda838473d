import io
import os
import random
import resource
import shutil
from pathlib import Path

import pytest

import cas
from cas.errors import CasError
from cas.store.catalogue.tables import Table
from tests.support import example_id, flip_byte, questions, read_rows, segments, spawn, write_rows

ROWS = questions(600)
BLOB = random.Random(1).randbytes(9000)


@pytest.fixture
def filled(store, small_blocks):
    store.add(write_rows("d.jsonl", ROWS))
    store.add(write_rows("half.jsonl", ROWS[::2]))
    Path("b.bin").write_bytes(BLOB)
    store.add("b.bin")
    return store


def exported(store, name):
    store.export(name, file := io.BytesIO())
    return file.getvalue()


def right_or_refused(folder):
    """Says whether anything was refused."""
    reads = [
        lambda store: read_rows(exported(store, "d")) == ROWS,
        lambda store: exported(store, "b") == BLOB,
        lambda store: [version.name for version in store.ls()] == ["b", "d", "half"],
        lambda store: all(store.cat_file(example_id(*row.values())).kind == "example" for row in ROWS[::150]),
    ]
    refused = False
    for read in reads:
        try:
            assert read(cas.open(folder))
        except CasError:
            refused = True
    return refused


def truncate(path, _):
    os.truncate(path, path.stat().st_size // 2)


DAMAGE = [flip_byte, truncate, lambda path, _: os.truncate(path, 0), lambda path, _: os.unlink(path)]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_segment_is_found_and_adding_again_heals_it(filled, cli, damage):
    for index, segment in enumerate(segments()):
        copy = shutil.copytree(".cas", f"copy{index}/.cas")
        for name in ("d.jsonl", "half.jsonl", "b.bin"):
            shutil.copy(name, f"copy{index}")
        damage(Path(copy, "segments", segment.name), segment.stat().st_size // 3)
        right_or_refused(copy)
        store = cas.open(copy)
        assert not store.fsck().ok
        assert damage is flip_byte or not store.fsck(connectivity_only=True).ok
        store.add_each([f"copy{index}/{name}" for name in ("d.jsonl", "half.jsonl", "b.bin")])
        assert store.fsck().faults == []
        assert not right_or_refused(copy)
        store.gc(delete=True)
        assert store.fsck().faults == []


def test_fsck_names_the_refs_and_one_add_heals_all_that_share_the_rows(filled, cli):
    cli("split d")
    cli("derive --kind model --in x=half --out m -- touch m")
    with filled._opened().read() as txn:
        segment = int.from_bytes(txn.items(Table.PACKS)[0][1][:8], "little")
    flip_byte(f".cas/segments/{segment:016x}", 20)
    faults = cli("fsck --json", status=1).json["faults"]
    assert {ref for fault in faults for ref in fault["refs"]} == {"d", "half", "model"}
    assert "affects half, model" in cli("fsck", status=1).out
    cli("add d.jsonl")
    cli("fsck")


def test_damaged_assignments_are_refused_not_redrawn(filled, cli):
    before = set(segments())
    cli("split d")
    flip_byte(max(set(segments()) - before, key=lambda path: path.stat().st_size), 40)
    assert "refs/splits/v1" in cli("fsck", status=1).out
    assert "damaged" in cli("split d", status=128).err


def test_a_flipped_byte_in_the_catalogue_is_never_wrong_data(filled):
    (catalogue,) = Path(".cas").glob("data.*")
    data, rng, refusals = catalogue.read_bytes(), random.Random(2), 0
    offsets = rng.sample([offset for offset, byte in enumerate(data) if byte], 150)
    offsets += [page + offset for page in range(0, len(data), 4096) for offset in (10, 12, 16)] + list(
        range(120, 152, 8)
    )
    for index, offset in enumerate(offsets):
        copy = shutil.copytree(".cas", f"copy{index}/.cas")
        flip_byte(Path(copy, catalogue.name), offset)
        if right_or_refused(copy):
            refusals += 1
            with pytest.raises((CasError, AssertionError)):
                assert cas.open(copy).fsck().ok
    assert refusals > 5


@pytest.mark.parametrize("damage", DAMAGE[1:])
@pytest.mark.parametrize("pattern", ["data.*", "lock"])
def test_a_damaged_catalogue_never_looks_empty(filled, damage, pattern):
    (path,) = Path(".cas").glob(pattern)
    damage(path, 0) if pattern != "lock" or damage is not truncate else flip_byte(path, 7)
    for words in (["ls"], ["add", "d.jsonl"], ["gc", "--delete"], ["init"]):
        assert path.name in spawn(*words, status=128).err
    assert path.name in spawn("fsck", status=1).out


def test_a_catalogue_truncated_under_a_running_process(filled):
    (path,) = Path(".cas").glob("data.*")
    os.truncate(path, 8192)
    with pytest.raises(CasError, match="truncated"):
        filled.ls()


def test_repair_restores_index_entries(filled, cli):
    with filled._opened().write() as txn:
        txn.delete(Table.ROW_INDEX, txn.keys(Table.ROW_INDEX)[0])
    assert "not in the index" in cli("fsck", status=1).out
    cli("fsck --repair")
    cli("cat-file -e", example_id(*ROWS[0].values()))


def test_all_works_with_4_gib_of_address_space():
    Path("d.jsonl").write_text("".join(f'{{"input": "{n} {"x" * 1000}"}}\n' for n in range(30_000)))
    for line in ("add d.jsonl", "split d", "export d -o out", "fsck", "rm d", "gc --delete --grace 0d"):
        spawn(*line.split(), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)))
    assert Path("out").read_bytes() == Path("d.jsonl").read_bytes()
