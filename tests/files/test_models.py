import io
import json
import math
import os
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load, load_file, save_file

import cas
from cas.formats.weights import DTYPES
from cas.store.chunks.planes import decode_floats, encode_floats
from tests.support import corpus, flip_byte, plain_id, questions, segments

REFERENCE = {"w": np.array([1, 2], np.float32), "steps": np.array(7, np.int64)}
GOLDEN = "bc0fbcd3d6e8280b12192e8c61067f8363fd205e3f70b3def37a40c7efafd97d"


def weights(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "embed": rng.normal(0, 0.02, (900, 700)).astype(np.float32),
        "layer.0": rng.normal(0, 0.02, (300, 200)).astype(np.float16),
        "layer.1": rng.normal(0, 0.02, (20, 30, 4)),
        "mask": rng.random(5) < 0.5,
        "empty": np.zeros((0, 3), np.int32),
        "nan": np.array([0x7FA00001, 0xFFC12345], np.uint32).view(np.float32),
    }


def stored_bytes():
    return sum(file.stat().st_size for file in segments())


def write_raw(path, header, data, length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(path).write_bytes((len(text) if length is None else length).to_bytes(8, "little") + text + data)
    return path


def write_shards(folder, tensors):
    os.makedirs(folder)
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == shard}, f"{folder}/{shard}")
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def test_the_reference_model_keeps_its_fingerprint(cli):
    """If this fails, every model's id has changed: do not release."""
    save_file(REFERENCE, "m.safetensors")
    assert cas.fingerprint(REFERENCE) == cli("hash-object -t model m.safetensors").out == GOLDEN
    assert not Path(".cas").exists()


def test_one_fingerprint_whatever_the_container(store, cli):
    tensors = weights()
    odd = {
        name: np.asfortranarray(array.astype(array.dtype.newbyteorder(">")))
        for name, array in reversed(tensors.items())
    }
    strided = {name: np.repeat(array, 2, -1)[..., ::2] for name, array in tensors.items()}
    save_file(tensors, "a.safetensors", metadata={"format": "np"})
    write_shards("sharded", tensors)
    save_file({"adam": np.ones(1)}, "sharded/optimizer.safetensors")
    np.savez("plain.npz", **tensors)
    np.savez("odd.npz", **odd)
    np.savez_compressed("packed.npz", **odd)
    expected = cas.fingerprint(tensors)
    assert cas.fingerprint(odd) == cas.fingerprint(strided) == store.add_model(odd, name="live").id == expected
    size = stored_bytes()
    for path in (
        "a.safetensors",
        "plain.npz",
        "sharded",
        "sharded/model.safetensors.index.json",
        "odd.npz",
        "packed.npz",
    ):
        assert cli("hash-object -t model", path).out == store.add(path, name="m").model == expected
        if path.endswith((".npz", "safetensors")):
            assert cli("export m").data == Path(path).read_bytes()
        assert path in ("odd.npz", "packed.npz") or stored_bytes() < size + 5000
    assert cas.fingerprint(load(cli("export", expected[:8]).data)) == expected
    assert store.fsck().ok


def test_threads_read_an_npz_without_disturbing_each_other():
    arrays = {f"layer{n}": np.full(3000, n, np.float32) for n in range(400)}
    np.savez("many.npz", **arrays)
    assert {cas.fingerprint("many.npz") for _ in range(5)} == {cas.fingerprint(arrays)}


def test_any_change_changes_it():
    w = REFERENCE["w"]
    flipped = (w.view(np.uint32) ^ np.uint32([0, 1])).view(np.float32)
    variants = [{"w": w}, {"w": flipped}, {"w": w.view(np.int32)}, {"w": w.reshape(1, 2)}, {"v": w}, {"w": w, "v": w}]
    assert len(set(map(cas.fingerprint, variants))) == len(variants)


def test_every_dtype_survives(store, cli):
    rng, header, data, ids = random.Random(1), {}, b"", {}
    for dtype, facts in DTYPES.items():
        for shape in ([3, 8], [0], *([[]] if facts.bits >= 8 else [])):
            raw = rng.randbytes(math.prod(shape) * facts.bits // 8)
            header[name := f"{dtype}{shape}"] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [len(data), len(data + raw)],
            }
            data, ids[name] = data + raw, plain_id(["tensor-v1", dtype, shape, blake3(raw).hexdigest()])
    file = Path(write_raw("all.safetensors", header, data)).read_bytes()
    assert len({entry["dtype"] for _, entry in safetensors.deserialize(file)}) == 22
    assert store.add("all.safetensors").model == plain_id(["model-v1", sorted(map(list, ids.items()))])
    assert cli("export all").data == file
    for name, entry in header.items():
        assert store.tensor("all", name) == (entry["dtype"], tuple(entry["shape"]), data[slice(*entry["data_offsets"])])


@given(st.sampled_from([2, 4, 8]), st.binary(max_size=16), st.integers(1, 3000), st.integers(0, 400))
def test_the_float_codec_is_lossless(width, pattern, repeats, noise):
    data = (pattern * repeats + random.Random(noise).randbytes(8 * noise + 8)) * width
    assert decode_floats(encode_floats(data, width), width) == data


def entry(shape, begin, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    ("header", "length", "cause"),
    [
        ({}, 2**60, "header is longer"),
        ({"a": entry([2**40], 0, 2**40)}, None, "describes"),
        ({"a": entry([3], 0, 4)}, None, "do not fit"),
        ({"a": entry([3], 0, 3), "b": entry([2], 2, 4)}, None, "overlap"),
        ({"a": entry([2], 2, 4)}, None, "gap"),
        ({"a": entry([-2, -2], 0, 4)}, None, "valid dtype, shape"),
        ({"a": entry([4], 0, 4, "Q9")}, None, "unknown dtype"),
        (b'{"a": 1, "a": 2}', None, "twice"),
        (b"[" * 9000, None, "not a valid"),
    ],
)
def test_a_lying_header_is_refused(cli, header, length, cause):
    write_raw("m.safetensors", header, b"1234", length)
    for line in ("add", "hash-object -t model"):
        assert cause in cli(line, "m.safetensors", status=128).err
    cli("add --blob m.safetensors")


@pytest.mark.parametrize(("shard", "cause"), [("../x.safetensors", "outside"), ("/x", "outside"), ("no", "missing")])
def test_a_lying_index_gives_no_fingerprint(cli, shard, cause):
    write_shards("m", REFERENCE)
    save_file(REFERENCE, "x.safetensors")
    index = {"weight_map": {"absent": shard}}
    Path("m/model.safetensors.index.json").write_text(json.dumps(index))
    assert cause in cli("hash-object -t model m", status=128).err
    added = cli("add m --json")
    assert added.json["model"] is None and cause in added.err
    cli("add m/model.safetensors.index.json --name index", status=128)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled(cli):
    np.save("objects.npy", np.array([Trap()], object))
    Path("model.pt").write_bytes(Path("objects.npy").read_bytes())
    for path in ("objects.npy", "model.pt"):
        assert cli("add --json", path).json["model"] is None
        cli("hash-object -t model", path, status=128)
    np.save("cut.npy", np.ones(99))
    os.truncate("cut.npy", 200)
    assert "does not fit" in cli("add cut.npy", status=128).err
    assert not Path("unpickled").exists()


def test_a_fine_tune_costs_its_layer(store, cli):
    save_file(base := weights(), "base.safetensors")
    store.add("base.safetensors")
    size = stored_bytes()
    assert size < 0.87 * Path("base.safetensors").stat().st_size
    save_file({**base, "layer.0": weights(1)["layer.0"]}, "tuned.safetensors")
    store.add("tuned.safetensors")
    assert stored_bytes() - size < base["layer.0"].nbytes
    assert cli("diff base tuned").out.splitlines()[0] == "changed tensor layer.0"
    text = cli("describe tuned").out
    assert "embed  F32 [900, 700]" in text
    assert "base (model" in text.partition("shared with")[2]

    store.rm("base")
    store.gc(delete=True, grace="0d", purge=True)
    assert cli("export tuned").data == Path("tuned.safetensors").read_bytes()
    assert store.fsck().ok
    flip_byte(segments()[0], segments()[0].stat().st_size // 2)  # within the largest tensor, which is not read
    assert (store.tensor("tuned", "layer.1").numpy() == base["layer.1"]).all()


def test_checkpoints_among_a_steps_outputs(store):
    def train(space):
        write_shards(space.outputs["model"], {"w": np.float32([1, 2]), "steps": np.array(7)})

    store.add(questions(3), name="d")
    store.derive(train, kind="model", inputs={"x": "d"}, outputs=["model"])
    assert store.describe("model:model")["fingerprint"] == GOLDEN
    assert store.tensor("model", "steps").numpy() == 7
    assert store.audit(GOLDEN, against="d").verdict == "SEEN"


@pytest.mark.parametrize("name", ["candle/jfk-codes.safetensors", "candle/test.npz"])
def test_public_files(store, name):
    path = corpus(name)
    tensors = dict(np.load(path)) if name.endswith("npz") else load_file(path)
    assert store.add(path, name="m").model == cas.fingerprint(tensors)
    store.export("m", file := io.BytesIO())
    assert file.getvalue() == path.read_bytes()


def test_a_live_module(store):
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(3, 2).to(torch.bfloat16)
    module.register_buffer("scale", torch.tensor(2.0), persistent=False)
    module.register_buffer("turned", torch.arange(6).reshape(2, 3).T)
    before = store.add_model(module, name="m").id
    module.register_forward_hook(lambda *_: None)
    module(torch.ones(3, dtype=torch.bfloat16)).sum().backward()
    as_arrays = {"scale": np.float32(2), "turned": np.arange(6).reshape(2, 3).T}
    assert cas.fingerprint(module) == before == cas.fingerprint({**module.state_dict(), **as_arrays})
    assert torch.equal(store.tensor("m", "weight").torch(), module.weight)


@pytest.mark.parametrize("path", ["model", "model/w.safetensors"])
def test_adding_the_same_bytes_as_a_blob_leaves_a_checkpoint_its_model(store, path):
    Path("model").mkdir()
    save_file(weights(), "model/w.safetensors")
    model = store.add(path, name="m").model
    store.add(path, name="plain", blob=True)
    assert store.describe("m")["fingerprint"] == model
    assert store.tensor("m", "layer.0").data == weights()["layer.0"].tobytes()


def folder_print(cli, files):
    """Each file has one value under one name. Gives the fingerprint, which both ways must agree on, and the notices."""
    folder = f"f{len(os.listdir())}"
    for path, content in files.items():
        (place := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            place.write_bytes(content)
        elif path.endswith(".safetensors"):
            save_file({content[0]: np.float32([content[1]])}, place)
        else:
            torch = pytest.importorskip("torch")
            torch.save({content[0]: torch.tensor([float(content[1])])}, place)
    added = cli("add --json", folder)
    assert (cli.unchecked("hash-object -t model", folder).out.strip() or None) == added.json["model"]
    return added.json["model"], added.err


TOP = {"model.safetensors": ("w", 1)}
INDEX = {"model.safetensors.index.json": b'{"weight_map": {"w": "model-00001-of-00001.safetensors"}}'}


@pytest.mark.parametrize(
    "path",
    ["2_Dense/model.safetensors", "2_Dense/pytorch_model.bin", "scheduler_net.pth.tar", "adapter_model.safetensors"],
)
def test_weights_beside_and_below_a_model_count(cli, path):
    prints = [folder_print(cli, TOP | more)[0] for more in ({}, {path: ("v", 1)}, {path: ("v", 2)})]
    assert len(set(prints) - {None}) == 3


@pytest.mark.parametrize(
    ("more", "left_out"),
    [
        ({"._model.safetensors": b"\0\5\x16\7" + bytes(99), ".no_exist/r/model.safetensors": b""}, None),
        ({".no_exist/r/model.safetensors.index.json": b"", "optimizer.pt": ("m", 5), "x.json": b"{}"}, None),
        (INDEX | {"pytorch_model.bin.index.json": b'{"weight_map": {"x": "a.bin"}}'}, None),
        ({"model.fp16.safetensors": ("w", 2)}, "model.fp16.safetensors"),
        ({"model.fp16-00001-of-00002.safetensors": ("w", 2)}, "model.fp16-00001-of-00002.safetensors"),
        ({"pytorch_model.bin": ("bert.w", 1), "onnx/model.onnx": b"x"}, "onnx/model.onnx, pytorch_model.bin"),
        ({"checkpoint-50/model.safetensors": ("w", 2)}, "checkpoint-50/"),
    ],
)
def test_what_is_no_part_of_a_model_is_named_if_it_has_weights(cli, more, left_out):
    found, notices = folder_print(cli, TOP | more)
    assert found == cas.fingerprint({"w": np.float32([1])})
    assert f"leaves out {left_out}\n" in notices if left_out else "leaves out" not in notices


@pytest.mark.parametrize(
    "files",
    [
        TOP | INDEX | {"model-00001-of-00001.safetensors": ("w", 2)},
        INDEX | {"adapter_model.safetensors": ("lora", 2)},
        TOP | {"2_Dense/model.safetensors": b""},
    ],
)
def test_a_folder_whose_model_is_not_clear_is_stored_without_one(cli, files):
    found, notices = folder_print(cli, files)
    assert found is None and "gets no model fingerprint" in notices
