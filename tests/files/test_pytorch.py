import argparse
import io
import os
import pickle
import random
import sys
import zipfile
from pathlib import Path

import pytest

import cas
from cas.errors import BadInputError
from cas.formats.pickles import Opaque, describe_pickle
from tests.support import segments

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def stored_bytes():
    return sum(file.stat().st_size for file in segments())


def network(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(300, 200), torch.nn.LayerNorm(200), torch.nn.Linear(200, 4))


def awkward_state():
    torch.manual_seed(0)
    flat, tied = torch.randn(600), torch.randn(20, 30)
    return {
        "plain": torch.nn.Parameter(torch.randn(300, 300)),
        "tied": tied,
        "tied again": tied,
        "turned": tied.T,
        "first": flat[:200].view(10, 20),
        "overlapping": flat[100:500],
        "every other": flat[::2],
        "spread": torch.arange(5).expand(3, 5),
        "channels last": torch.randn(4, 3, 5, 1).to(memory_format=torch.channels_last),
        "permuted": torch.randn(2, 3, 4).permute(1, 2, 0).to(torch.bfloat16),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "mask": torch.rand(9) < 0.5,
    }


def exported(store, name):
    store.export(name, out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
def test_a_state_dict_has_the_fingerprint_of_its_twin(store, cli, options):
    state = awkward_state() | ({} if options else {"eight": torch.randn(8).to(torch.float8_e4m3fn)})
    torch.save(state, "m.pt", **options)
    save_file(
        {name: each.detach().clone(memory_format=torch.contiguous_format) for name, each in state.items()},
        "t.safetensors",
    )
    assert store.add("m.pt").model == cas.fingerprint("m.pt") == cas.fingerprint("t.safetensors")
    assert exported(store, "m") == Path("m.pt").read_bytes()
    cli("remote add origin ../remote")
    cli("push")
    clone = cas.clone("../remote", "../clone")
    for name in awkward_state():
        assert torch.equal(clone.tensor("m", name).torch(), state[name])
    before = stored_bytes()
    store.add("t.safetensors")
    assert stored_bytes() - before < 5000


def test_a_transposed_tensor_is_stored_once(store):
    torch.save({"w": torch.randn(700, 900).T}, "m.pth")
    store.add("m.pth")
    assert stored_bytes() < 0.86 * os.path.getsize("m.pth")


def test_optimizer_state_is_shared_and_compressed_and_has_no_fingerprint(store):
    optimizer = torch.optim.AdamW((model := network()).parameters())
    model(torch.randn(8, 300)).sum().backward()
    optimizer.step()
    torch.save(optimizer.state_dict(), "optimizer.pt")
    assert store.add("optimizer.pt").model is None
    assert (before := stored_bytes()) < 0.89 * os.path.getsize("optimizer.pt")
    torch.save(
        {"state_dict": {}, "optimizers": [optimizer.state_dict()], "args": argparse.Namespace(a={1})}, "all.ckpt"
    )
    store.add("all.ckpt")
    assert stored_bytes() - before < 10_000
    assert exported(store, "all") == Path("all.ckpt").read_bytes()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_run_or_imported(store):
    torch.save({"w": torch.ones(3), "trap": Trap()}, "trap.pt")
    with zipfile.ZipFile("import.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"\x80\x02cthis\ns\n)R.")
    assert [store.add(name).model for name in ("trap.pt", "import.pt")] == [None, None]
    assert not Path("unpickled").exists() and "this" not in sys.modules


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_are_read_as_pickle_reads_them(protocol):
    shared = ["x", 1.5, None, True, -(1 << 70)]
    value = {"a": shared, "b": (shared, (), (1,), (1, 2, 3, 4)), "c": {"d": list(range(2000))}}
    assert describe_pickle(io.BytesIO(pickle.dumps(value, protocol)), lambda *_: Opaque(), str) == value


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_damaged_file_is_still_stored_exactly(store, is_zip):
    torch.save(
        {k: v for k, v in awkward_state().items() if k != "plain"},
        sound := io.BytesIO(),
        _use_new_zipfile_serialization=is_zip,
    )
    chance = random.Random(0)
    for _ in range(150):
        data = bytearray(sound.getvalue())
        data[chance.choice((1, -1)) * chance.randrange(1500)] = chance.randrange(256)
        Path("m.bin").write_bytes(data := data[: chance.choice((None, None, chance.randrange(len(data))))])
        store.add("m.bin")
        assert exported(store, "m") == data
    assert not store.fsck().faults


def test_wrappers_do_not_change_a_fingerprint():
    expected = cas.fingerprint(network())
    partly = network()
    partly[0] = torch.compile(partly[0])
    for wrapped in (torch.compile(torch.nn.DataParallel(network())), torch.nn.DataParallel(network()), partly):
        torch.save(wrapped.state_dict(), "m.pt")
        assert cas.fingerprint(wrapped) == cas.fingerprint(wrapped.state_dict()) == cas.fingerprint("m.pt") == expected
    assert cas.fingerprint(torch.nn.ModuleDict({"module": network()})) != expected


@pytest.mark.parametrize("sort", [torch.nn.Linear, torch.nn.LSTM])
def test_the_weights_of_a_quantized_module_count(store, sort):
    def quantized(seed):
        torch.manual_seed(seed)
        return torch.ao.quantization.quantize_dynamic(
            torch.nn.Sequential(sort(4, 4, bias=sort is torch.nn.LSTM)), {sort}
        )

    assert store.add_model(quantized(0), name="m").id == cas.fingerprint(quantized(0)) != cas.fingerprint(quantized(1))


def test_state_that_cannot_be_read_is_refused():
    class Odd(torch.nn.Linear):
        def get_extra_state(self):
            return io.BytesIO(b"scales")

    with pytest.raises(BadInputError, match="_extra_state"):
        cas.fingerprint(Odd(2, 2))
