"""`diff` reads dumps as NumPy, PyTorch and safetensors write them."""

import json
import os

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import assert_agree, first_finding


def weights(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {f"layers.{i}.weight": torch.randn(5, 7, generator=generator) for i in range(4)}


def save_shards(folder, tensors, count):
    folder.mkdir()
    files = {name: f"model-{i % count}-of-{count}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        own = {name: one for name, one in tensors.items() if files[name] == file}
        safetensors.torch.save_file(own, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


WRITERS = {
    "plain.npz": lambda path, tensors: np.savez(path, **tensors),
    "packed.npz": lambda path, tensors: np.savez_compressed(path, **tensors),
    "new.pt": lambda path, tensors: torch.save(tensors, path),
    "old.pth": lambda path, tensors: torch.save(
        tensors, path, _use_new_zipfile_serialization=False
    ),
    "arrays.pt": lambda path, tensors: torch.save({k: v.numpy() for k, v in tensors.items()}, path),
    "shards": lambda path, tensors: save_shards(path, tensors, 3),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_form_holds_the_same_tensors(work, name):
    WRITERS[name](work.folder / name, tensors := weights())
    safetensors.torch.save_file(tensors, work.folder / "same.safetensors")
    assert_agree(work, name, "same.safetensors")
    tensors["layers.2.weight"][3, 4] += 1
    safetensors.torch.save_file(tensors, work.folder / "other.safetensors")
    finding = first_finding(work, name, "other.safetensors")
    assert (finding["tensor"], finding["bad"]["token"]) == ("layers.2.weight", [[3, 3]])


def test_checkpoints_are_paired_by_name_however_they_are_sharded(work):
    save_shards(work.folder / "two", weights(), 2)
    save_shards(work.folder / "three", weights(), 3)
    assert_agree(work, "two", "three")
    assert_agree(work, "two/model.safetensors.index.json", "three")
    (work.folder / "two/model-1-of-2.safetensors").unlink()
    assert first_finding(work, "two", "three")["cause"] == "missing_tensor"


def test_views_and_nesting_in_a_checkpoint(work):
    base = torch.randn(6, 8)
    views = {"turned": base.T, "part": base[1:5:2, 3:], "spread": base[0].expand(3, 8)}
    torch.save(
        {"model": views, "more": [torch.nn.Parameter(base)], "step": 7}, work.folder / "a.pt"
    )
    flat = {f"model.{name}": one.contiguous().numpy() for name, one in views.items()}
    np.savez(work.folder / "b.npz", **flat, **{"more.0": base.numpy(), "step": 7})
    assert_agree(work, "a.pt", "b.npz")


def test_a_pickle_runs_no_code(work):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(work.folder / "made"),)

    torch.save({"weight": torch.ones(3), "extra": MakesAFolder()}, work.folder / "a.pt")
    assert_agree(work, "a.pt", "a.pt")
    assert not (work.folder / "made").exists()


@pytest.mark.parametrize("name", ["plain.npz", "new.pt", "old.pth"])
def test_a_file_that_is_cut_short_is_named(work, name):
    WRITERS[name](path := work.folder / name, weights())
    path.write_bytes(path.read_bytes()[:-50])
    run = work.heddle("diff", name, name)
    assert run.status == 2 and name in run.err, run.err


@pytest.mark.parametrize("kind", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_value_of_each_fp8(work, kind):
    values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}"))
    torch.save(values, work.folder / "narrow.pt")
    np.save(work.folder / "wide.npy", values.float().numpy())
    assert work.heddle("diff", "narrow.pt", "wide.npy", "--atol=0", "--rtol=0").status == 0


def test_every_number_type_of_numpy(work):
    values = np.arange(1, 7)
    arrays = {np.dtype(code).name: values.astype(code) for code in "?bBhHiIlLefdgFDG"}
    np.savez(work.folder / "a.npz", **arrays)
    assert_agree(work, "a.npz", "a.npz")
    for name, array in arrays.items():
        changed = array.copy()
        changed[2] = array[2] + 1j if array.dtype.kind == "c" else 0
        np.savez(work.folder / "b.npz", **arrays | {name: changed})
        assert first_finding(work, "b.npz", "a.npz")["tensor"] == name
