"""`diff` and `assert_close` pass only what they have compared."""

import numpy as np
import pytest
import safetensors.numpy
from conftest import assert_agree, first_finding, record

import heddle


@pytest.mark.parametrize("mask", [-100, -10000, -65504, 1e4])
@pytest.mark.parametrize("is_added", [False, True])
def test_a_mask_neither_hides_noise_nor_makes_rounding_a_fault(mask, is_added):
    generator = np.random.default_rng(0)
    hidden = np.triu(np.ones((64, 64), bool), 1) | (np.arange(64) >= 48)
    hidden[50:53] = True

    def masked(scores):
        return np.where(hidden, mask + scores * is_added, scores).astype(np.float16)

    scores, noise = generator.normal(size=(2, 64, 64))
    heddle.assert_close(masked(scores + 1e-3 * noise), masked(scores))
    for row in (0, 20, 63):
        wrong = scores.copy()
        wrong[row, 0] += 0.1
        report = heddle.diff(masked(wrong), masked(scores))
        assert report["findings"][0]["bad"]["token"] == [[row, row]]


def test_logits_that_are_all_negative_are_no_mask():
    logits = np.random.default_rng(0).normal(-100, 30, size=(8, 256)).astype(np.float32)
    heddle.assert_close(logits + np.float32(2e-3), logits)


def test_nan_and_empty_data_are_no_pass():
    nan = np.full((4, 8), np.nan)
    for data, reason in (
        (nan, "Inf throughout"),
        (np.full(3, np.inf), "Inf throughout"),
        (np.ones((0, 8)), "no elements"),
    ):
        with pytest.raises(heddle.UsageError, match=reason):
            heddle.assert_close(data, data)
    nan[0] = 1
    assert heddle.diff(nan, nan)["not_tried"] == [
        "24 of 32 elements, which are NaN or Inf on both sides"
    ]


def test_ids_are_exact_against_floats():
    ids = np.arange(100000, 100064)
    assert heddle.diff(ids.astype(np.float32), ids)
    assert not heddle.diff((ids + 1).astype(np.float32), ids, dtype="bf16")


def test_no_file_of_a_folder_is_skipped_in_silence(work):
    for side in "ab":
        (work.folder / side).mkdir()
        (work.folder / f"{side}_far").mkdir()
        (work.folder / side / "layers").symlink_to(f"../{side}_far")
        (work.folder / side / "again").symlink_to(".")
        (work.folder / side / "log.txt").write_text(side)

    def save(name, value):
        with open(work.folder / name, "wb") as file:
            np.save(file, np.full(4, value))

    names = {"LOGITS.NPY": 1, "layers/hidden.npy": 1, "out.bin": 2}
    for name in names:
        save(f"a/{name}", 1.0), save(f"b/{name}", 1.0)
    assert "log.txt, out.bin" in assert_agree(work, "a", "b")["not_tried"][0]
    for name, status in names.items():
        save(f"a/{name}", 2.0)
        run = work.heddle("diff", "a", "b")
        assert run.status == status and name[:-4] in run.out + run.err
        save(f"a/{name}", 1.0)


def test_names_stay_text(work):
    name = "w\nPASS\r\x1b[2J\x9b2J\u2028\u202e"
    for side, value in (("a", 1.0), ("b", 0.0)):
        tensors = {name: np.full(4, value), name + side: np.ones(4)}
        safetensors.numpy.save_file(tensors, work.folder / f"{side}.safetensors")
    run = work.heddle("diff", "a.safetensors", "b.safetensors")
    assert run.report["findings"][0]["tensor"] == name and "w\\nPASS" in run.out
    assert all(
        line.isprintable() and not line.strip().startswith("PASS") for line in run.out.split("\n")
    )


MODEL = """
    mode = sys.argv[1]
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(3))
        def forward(self, x):
            for number, layer in enumerate(self.layers):
                if (mode, number) == ("raises", 1):
                    raise RuntimeError("boom")
                if (mode, number) == ("exits", 1):
                    sys.exit(3)
                x = layer(x).tanh()
            x = x * 1.05 if mode == "scaled" else x
            x = x.masked_fill(torch.arange(64) >= 40, -1e4)
            return x[:2, :7] if mode == "short" else x
    torch.manual_seed(0)
    net = Net()
    net.layers[2].requires_grad_(mode != "frozen")
    out = net(torch.randn(9, 64) * (torch.nan if mode == "nan" else 1))
    if mode not in ("forward", "short"):
        (out[:, :40].square().mean() * (torch.nan if mode == "nan loss" else 1)).backward()
"""


def test_recordings_that_leave_the_main_thing_out_are_no_pass(work):
    record(work, "whole", 1, work.write(MODEL), "whole")
    for mode, reason in (
        ("raises", "actual run ended early: rank 0"),
        ("exits", "exited with status 3"),
        ("forward", "no gradient of a parameter"),
        ("short", "result was not compared"),
        ("nan", "output of layers.0 is NaN"),
        ("nan loss", "gradient of layers.0.bias is NaN"),
    ):
        work.heddle("launch", "-n", 2, "--record", mode, "job.py", mode)
        run = work.heddle("diff", mode, mode if "nan" in mode else "whole")
        assert run.status == 2 and reason in run.err, run.out + run.err
    assert "expected run ended early" in work.heddle("diff", "whole", "raises").err
    finding = first_finding(work, record(work, "frozen", 2, "job.py", "frozen"), "whole")
    assert (finding["cause"], finding["module"]) == ("missing_gradient", "layers.2")
    finding = first_finding(work, record(work, "scaled", 1, "job.py", "scaled"), "whole")
    assert finding["module"] == "(model)" and "gradient" not in finding["summary"]


ROUTED = """
    import sys, torch
    from torch import nn
    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.scores = nn.Linear(64, 32, bias=False).requires_grad_(False)
            self.experts = nn.ModuleList(nn.Linear(64, 64, bias=False) for _ in range(32))
        def forward(self, x):
            chosen = (x @ self.scores.weight.T).argmax(-1)
            if sys.argv[1] == "tipped":
                chosen[0] = (chosen[0] + 1) % 32
            weights = torch.stack([expert.weight for expert in self.experts])[chosen]
            return torch.einsum("toi,ti->to", weights, x)
    class Stem(nn.Linear):
        def forward(self, x):
            if sys.argv[1] != "tipped":
                return super().forward(x)
            return x[:, :32] @ self.weight[:, :32].T + x[:, 32:] @ self.weight[:, 32:].T
    torch.manual_seed(0)
    net = nn.Sequential(Stem(64, 64, bias=False), Router()).bfloat16()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    net(torch.randn(512, 64).bfloat16()).float().square().mean().backward()
    optimizer.step()
"""


def test_a_router_that_rounding_may_have_tipped_gets_no_verdict_in_16_bits(work):
    work.write(ROUTED)
    run = work.heddle(
        "diff", *(record(work, mode, 1, "job.py", mode) for mode in ("tipped", "level"))
    )
    assert run.status == 2 and "Record both runs in f32" in run.err, run.out + run.err
