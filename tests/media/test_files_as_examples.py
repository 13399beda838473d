import base64
import io
import os
import pickle
import shutil
import sys
import wave
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw

import cas
from tests.media.conftest import manifest, picture, put
from tests.support import example_id, plain_id, plain_pile, read_rows, snapshot, write_rows


def blob(data):
    from blake3 import blake3

    return {"blob": plain_id(["blob-v1", blake3(data).hexdigest()])}


def ids(store, name):
    return sorted(record["id"] for record in store.dataset(name, records=True))


def test_an_example_is_named_by_its_bytes_however_it_comes(store, scans, cli):
    expected = sorted(example_id(blob(data), path[0]) for path, data in scans.items())
    cli("add im --name folders --label-folders")
    cli("add im --name found --file file_name --reference label")
    write_rows("meta/rows.jsonl", [{"x": f"../im/{path}", "y": path[0]} for path in scans])
    cli("add meta/rows.jsonl --name far --file x --reference y --root im")
    write_rows("meta/bare.jsonl", [{"x": path.replace("/", "\\"), "y": path[0]} for path in scans])
    cli("add meta/bare.jsonl --name bare --file x --reference y --root im")
    columns = {"image": [os.path.abspath(f"im/{path}") for path in scans], "label": [path[0] for path in scans]}
    store.add(datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()), name="hf")
    store.add(store.dataset("d"), name="again", file="file_name", reference="label")
    cli("export d -o d.parquet")
    cli("add d.parquet --name parquet")
    cli("query --name queried", "select file_name, label from d")
    for name in ("d", "folders", "found", "far", "bare", "hf", "again", "parquet", "queried"):
        assert ids(store, name) == expected, name
    assert pq.read_table("d.parquet")["file_name"][0]["bytes"].as_py() == scans["a/0.png"]
    assert store.dataset("hf").to_datasets()[0]["image"].size == (64, 64)
    store.split("d")
    assert {row["file_name"] for row in store.dataset("d:train")} == {
        data for data in scans.values() if plain_pile(plain_id(["input", blob(data)])) == "train"
    }


def test_files_beside_text_in_lists_and_as_references(store):
    one, two, mask = (put(f"{n}.png", picture(n)) for n in range(3))
    rows = [{"question": "Which?", "pages": ["0.png", "1.png"], "mask": "2.png"}]
    store.add(write_rows("r.jsonl", rows), input="question", file=["pages", "mask"], reference="mask")
    assert ids(store, "r") == [example_id({"question": "Which?", "pages": [blob(one), blob(two)]}, blob(mask))]
    assert store.dataset("r")[0] == {"question": "Which?", "pages": [one, two], "mask": mask}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.png", "there is no file"), ("../out.png", "outside"), ("link.png", "outside"), ("a", "there is no file")],
)
def test_a_file_that_is_missing_or_outside_is_a_bad_row(cli, scans, name, cause):
    put("out.png", picture(99))
    os.symlink("../out.png", "im/link.png")
    manifest([("a/0.png", "a", "p"), (name, "a", "p")])
    failed = cli("add im/metadata.csv --name d", status=128)
    assert "line 3" in failed.err and cause in failed.err
    assert cli("add im/metadata.csv --name d --skip-invalid --json").json["rows"] == 1


def test_names_of_media_are_a_question_for_a_new_ref(cli, scans):
    for flags in ("", "--input file_name"):
        assert "--file file_name" in cli(f"add im/metadata.csv --name new {flags}", status=128).hint
    cli("add im/metadata.csv --name new --input file_name --file ''")
    cli("add im/metadata.csv --name new")
    put("nested/train/cat/1.png", picture(1))
    assert "nested/train" in cli("add nested --label-folders", status=129).hint


def test_no_picture_lies_in_two_piles(cli, scans, store):
    for path in scans:
        shutil.copy(f"im/{path}", f"im/{path[:-4]}-copy.png")
    manifest([(name, "x", name) for path in scans for name in (path, f"{path[:-4]}-copy.png")])
    cli("add im/metadata.csv --name grouped --file file_name --group patient")
    assert "two groups" in cli("split grouped", status=128).err
    rows = [{"image": f"im/{path}", "question": f"How many {thing} are there?"} for path in scans for thing in "xyz"]
    store.add(rows, name="vqa", file="image", input="question")
    assert min(store.split("vqa").counts.values()) > 0
    assert store.audit("vqa:train", against="vqa:test").verdict == "NOT FOUND"
    assert store.audit("vqa:train", against="vqa:train").verdict == "SEEN"


def test_diff_tells_relabelled_moved_and_replaced(cli, scans):
    os.rename("im/a/0.png", "im/a/zero.png")
    put("im/a/2.png", picture(77))
    manifest([("a/zero.png" if p == "a/0.png" else p, "new" if p == "b/1.png" else p[0], "p") for p in scans])
    counts = cli("diff d im/metadata.csv --json").json
    assert cli("add im/metadata.csv --name d --json").json["files"] == 40
    for found in (counts, cli("diff d --json").json):
        assert [found[key] for key in ("changed_reference", "moved", "replaced", "added", "removed")] == [1, 1, 1, 0, 0]
    assert "relabelled: 1" in cli("diff d --rows").out and "a/zero.png (blob" in cli("show d").out


def test_a_pile_is_a_folder_that_imagefolder_reads(cli, scans, store, tmp_path):
    os.rename("im/a/0.png", "im/a/test_0.png")
    cli("add im --name d2 --label-folders")
    cli("split d2 --ratios 0.6,0.2,0.2")
    cli("export d2 -o out")
    assert len(datasets.load_dataset("imagefolder", data_dir="out", cache_dir=str(tmp_path / "hf"))["train"]) == 40
    cli("export d2:train -o out")
    train = {row["file_name"] for row in store.dataset("d2:train")}
    assert set(snapshot("out").values()) - {Path("out/metadata.jsonl").read_bytes()} == train
    loaded = datasets.load_dataset("imagefolder", data_dir="out", cache_dir=str(tmp_path / "hf2"))["train"]
    assert (len(loaded), loaded.column_names) == (len(train), ["image", "label"])
    cli("derive --in d=d2:train --out n -- sh -c", "find {d} -type f | wc -l >n")
    assert int(Path("n").read_text()) == len(train) + 1
    assert cli("audit step --against d2:test").out.startswith("NOT FOUND")
    cli("cat-file -p", store.dataset("d2:test", files=False, purpose="p")[0]["file_name"]["blob"])
    assert [entry.action for entry in store.access_log()] == ["export", "read", "cat-file"]


def test_reads_survive_pickling_and_a_gc_that_moves_them(store, scans, small_blocks):
    put("junk.bin", os.urandom(50_000))
    store.add("im", name="again", label_folders=True)
    rows = store.dataset("d")
    assert rows[-1] == rows[39] == pickle.loads(pickle.dumps(rows))[39] == rows[38:][1]
    store.rm(store.add("junk.bin"))
    store.gc(delete=True, grace="0d", purge=True)
    assert [row["file_name"] for row in rows] == [rows[n]["file_name"] for n in range(40)] == list(scans.values())
    with pytest.raises(IndexError):
        rows[40]


def test_one_pile_is_pushed_alone_and_gc_keeps_its_files(cli, scans, store):
    store.split("d")
    cli("update-ref train d:train")
    cli("remote add origin ../remote")
    cli("push origin train")
    clone, train = cas.clone("../remote", "../clone"), [row["file_name"] for row in store.dataset("d:train")]
    store.rm("d")
    store.gc(delete=True, grace="0d")
    for each in (store, clone):
        assert [row["file_name"] for row in each.dataset("train")] == train and each.fsck().ok
        with pytest.raises(cas.CasError):
            each.cat_file(blob(next(data for data in scans.values() if data not in train))["blob"]).read()


@pytest.mark.parametrize("way", ["folder", "zip", "parquet", "outside"])
@pytest.mark.parametrize(
    ("data", "verdict"), [(picture(3), "SEEN"), (picture(3, 32, "JPEG"), "NEAR"), (picture(70), "NOT FOUND")]
)
def test_audit_finds_pictures_in_whatever_went_in(cli, scans, way, data, verdict):
    put("other/x/renamed.jpg", data)
    given = {"folder": "./other", "zip": shutil.make_archive("packed", "zip", "other"), "parquet": "./o.parquet"}
    cli("add other --label-folders --name o")
    cli("export o -o o.parquet")
    words = ["--in", f"d={given[way]}"] if way in given else []
    reading = "" if words else f"cat {Path('other/x/renamed.jpg').absolute()} >/dev/null; "
    cli("derive --kind model --out m", *words, "--", "sh", "-c", f"{reading}echo >m")
    assert cli.unchecked("audit model --against d --json").json["verdict"] == verdict


def test_filter_and_split_know_resized_copies(cli, scans, store):
    for n in range(20):
        put(f"im/{'ab'[n % 2]}/small{n}.jpg", picture(n, 32, "JPEG"))
    cli("add im --name all --label-folders")
    assert store.filter("all", name="once", dedupe="near").rows == 40
    assert store.filter("all", name="none", without="d").rows == 0
    assert store.filter("once", name="b", where="file_name.path like 'b/%'").rows == 20
    store.split("all", salt="plain")
    assert store.audit("all:train", against="all:test", salt="plain").verdict == "NEAR"
    store.split("all", salt="near", join_near=True)
    assert store.audit("all:train", against="all:test", salt="near").verdict == "NOT FOUND"


def test_a_picture_past_the_limit_is_not_decoded(store, scans, monkeypatch):
    store.audit("d", against="d")
    monkeypatch.setattr("cas.matching.pictures.MOST_PIXELS", 5000)
    put("big/x/big.png", picture(3, 128))
    for added in (store.add("big"), store.add("big", name="rows", label_folders=True)):
        assert store.audit(added, against="d").verdict == "UNKNOWN"


@pytest.mark.parametrize("line", ["im/metadata.csv", "im --label-folders", "list.csv --file file_name"])
def test_tracked_pictures_come_back_and_their_changes_are_seen(cli, scans, line, monkeypatch):
    manifest([(f"im/{path}", path[0], "p") for path in scans], "list.csv")
    ref, before = cli(f"track {line} --json").json[0]["ref"], snapshot("im")
    cli("remote add origin ../remote")
    cli("push")
    os.mkdir("../clone")
    shutil.copy("cas.lock", "../clone")
    monkeypatch.chdir("../clone")
    cli("checkout", line.split()[0])
    assert snapshot("im") == before
    put("im/a/0.png", picture(50))
    cli("status --exit-code", status=1)
    cli("add im")
    assert cli("diff --json", ref).json["replaced"] == 1 and cli("status --no-remote --exit-code")
    assert len(read_rows(cli("export", ref).data)) == 40


def test_a_pile_of_a_steps_pictures_keeps_its_history(cli, scans):
    cli("split d")
    mirror = (
        "import sys, pathlib, PIL.Image as I\n"
        "pathlib.Path('out/x').mkdir(parents=True)\n"
        "for n, p in enumerate(sorted(pathlib.Path(sys.argv[1]).rglob('*.png'))):\n"
        "    I.open(p).transpose(0).save(f'out/x/{n}.png')"
    )
    cli("derive --name mirrored --in d=d --out out --", sys.executable, "-c", mirror, "{d}")
    cli("add out --label-folders --name again")
    cli("split again")
    cli("derive --kind model --in d=again:train --out m -- sh -c", "cat {d}/*/* | cksum >m")
    assert cli("audit model --against d:test", status=None).out.startswith("UNKNOWN")


def test_a_picture_that_is_the_reference_lies_in_one_pile(cli, store, scans):
    write_rows("im/gen.jsonl", [{"p": f"{word} {path}", "image": path} for path in scans for word in ("draw", "paint")])
    cli("add im/gen.jsonl --name gen --input p --reference image --file image")
    cli("split gen")
    piles = [{row["image"] for row in store.dataset(f"gen:{pile}", purpose="p")} for pile in ("train", "dev", "test")]
    assert sum(map(len, piles)) == len(scans)
    assert cli("audit d --against gen:test", status=1).out.startswith("SEEN")


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_a_test_set_may_hold_its_pictures_in_base64(cli, store, scans, prefix):
    store.split("d")
    test = store.dataset("d:test", purpose="p")[0]["file_name"]
    store.add(
        [{"image": prefix + base64.b64encode(test).decode(), "q": "What?"}], name="b", input=["image", "q"], file=""
    )
    assert (store.audit("d", against="b").seen, store.audit("d:train", against="b").seen) == (1, 0)
    cli("split b --as train", status=128)


def test_copies_that_are_turned_cut_short_or_a_later_frame(store, scans):
    first, second = (Image.open(f"im/{path}").convert("RGB") for path in list(scans)[:2])

    def saved(image, format, **options):
        image.save(file := io.BytesIO(), format, **options)
        return file.getvalue()

    def add(name, data):
        return store.add([{"image": {"bytes": data, "path": None}}], name=name)

    (exif := Image.Exif())[274] = 6
    add("test", saved(first, "JPEG", exif=exif, quality=95))
    copies = [
        saved(first, "PNG"),
        saved(first.rotate(-90), "PNG"),
        saved(first, "JPEG", quality=95)[:-8],
        saved(second, "TIFF", save_all=True, append_images=[Image.fromarray(np.asarray(first))]),
    ]
    assert [store.audit(add("copy", data), against="test").near for data in copies] == [1] * 4


def test_alike_pictures_with_other_labels_are_no_duplicates(store, scans):
    Image.open("im/a/0.png").save("im/a/same.bmp")
    Image.open("im/a/0.png").save("im/b/other.tiff")
    store.add("im", name="all", label_folders=True)
    assert store.filter("all", name="unique", dedupe="near").rows == len(scans) + 1


def test_a_folder_of_test_files_is_a_logged_read(cli, store, scans):
    counts = store.split("d").counts
    cli("add im --name plain --blob")
    cli("export plain -o out")
    assert [entry.test_rows for entry in store.access_log()] == [{"v1": counts["test"]}]


def test_a_nested_or_clashing_field_still_loads(cli, scans, tmp_path):
    write_rows("im/n.jsonl", [{"meta": {"img": path}, "file_name": path[2:], "label": path[0]} for path in scans])
    cli("add im/n.jsonl --name n --file meta.img --reference label")
    cli("export n -o out")
    loaded = datasets.load_dataset("imagefolder", data_dir="out", cache_dir=str(tmp_path / "hf"))["train"]
    assert (loaded[0]["image"].size, loaded[0]["file_name_"]) == ((64, 64), "0.png")


def drawn(text="", colour="black", size=(850, 1100)):
    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((20, 20, 800, 300), fill=colour)
    draw.text((90, 600), text, fill="black", font_size=16)
    return image


def test_drawings_that_differ_in_print_or_colour_are_no_copies(store):
    def add(name, images, format="PNG"):
        for image, file in zip(images, files := [io.BytesIO() for _ in images], strict=True):
            image.save(file, format)
        return store.add([{"image": {"bytes": file.getvalue(), "path": None}} for file in files], name=name)

    add("test", tests := [drawn("Total 1,187 for Miller"), drawn(colour="#e66e00")])
    assert store.audit(add("others", [drawn("Total 40,926 for Wu"), drawn(colour="#00a0ff")]), against="test").near == 0
    assert store.audit(add("jpeg", tests, "JPEG"), against="test").near == 2
    assert store.audit(add("halved", [each.reduce(2).convert("L") for each in tests]), against="test").near == 2


def test_an_exported_folder_has_class_names_and_empty_lists(cli, store, scans, tmp_path):
    features = datasets.Features(pages=datasets.List(datasets.Image()), label=datasets.ClassLabel(names=["cat", "dog"]))
    pages = [[{"bytes": picture(1), "path": None}], []]
    store.add(datasets.Dataset.from_dict({"pages": pages, "label": [1, 0]}, features), name="h", reference="label")
    cli("export h -o out")
    loaded = datasets.load_dataset("imagefolder", data_dir="out", cache_dir=str(tmp_path / "hf"))["train"]
    assert [(len(row["files"]), row["label"], row["label_name"]) for row in loaded] == [(1, 1, "dog"), (0, 0, "cat")]


def test_a_label_folder_that_is_unchanged_stands_for_its_ref(cli, scans):
    cli("add im --label-folders")
    line = "derive --in d=im --out n -- sh -c", "wc -l <{d}/metadata.jsonl >n"
    cli(*line)
    assert Path("n").read_text().strip() == "40"
    shutil.move("im/a/0.png", "im/b/0.png")
    assert "both a name" in cli(*line, status=128).err


def test_a_checkout_of_test_files_is_a_logged_read(cli, store, scans):
    cli("track im/metadata.csv --name d --file file_name --reference label")
    counts = store.split("d").counts
    shutil.rmtree("im")
    cli("checkout")
    assert {entry.test_rows["v1"] for entry in store.access_log()} == {counts["test"]}


def test_sounds_are_a_folder_that_audiofolder_reads(cli, tmp_path):
    for number in range(4):
        Path(folder := f"clips/{'ab'[number % 2]}").mkdir(parents=True, exist_ok=True)
        with wave.open(f"{folder}/{number}.wav", "wb") as clip:
            clip.setparams((1, 2, 8000, 0, "NONE", ""))
            clip.writeframes(bytes([number, 1]) * 80)
    cli("add clips --label-folders")
    cli("export clips -o out")
    loaded = datasets.load_dataset("audiofolder", data_dir="out", streaming=True)["train"]
    assert loaded.features == {"audio": datasets.Audio(), "label": datasets.Value("string")}
