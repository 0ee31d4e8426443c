"""`check --problem`, on problems in the form of KernelBench's."""

import pytest

import heddle

PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, channels, features, groups, bias_shape):
        super().__init__()
        self.conv = nn.Conv1d(channels, features, 5, stride=2)
        self.norm = nn.GroupNorm(groups, features)
        self.bias = nn.Parameter(torch.randn(bias_shape))

    def forward(self, x, factor):
        return self.norm(self.conv(x.relu())) * factor + self.bias

batch_size = 4096
channels, features = 3, 64
groups = 4
input_shape = (100_000,)
bias_shape = (features, 1)

def get_inputs():
    return [torch.rand(batch_size, channels, *input_shape), 0.5]

def get_init_inputs():
    return [channels, features, groups, bias_shape]
"""
FORWARD = "self.norm(self.conv(x.relu())) * factor + self.bias"
BIAS = "self.bias = nn.Parameter(torch.randn(bias_shape))"


@pytest.fixture
def answer(tmp_path):
    """Checks the problem's own text, with some of it replaced, as its answer."""

    def check(*replacements, **options):
        text = PROBLEM.replace("class Model", "class ModelNew")
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "problem.py").write_text(PROBLEM)
        (tmp_path / "answer.py").write_text(text)
        return heddle.check(tmp_path / "answer.py", problem=tmp_path / "problem.py", **options)

    return check


def test_a_right_answer_passes_at_sizes_that_the_model_accepts(answer, device):
    # It reads its own copy of a size, and has folded a factor into a weight.
    report = answer(
        (BIAS, BIAS + "\n        self.bias.data *= 2"),
        ("+ self.bias", "+ self.bias.view(features, 1) / 2"),
        device=device,
    )
    assert report, report
    assert "features 4..64" in report["tried"][0] and "channels" not in report["tried"][0]
    gaps = "\n".join(report["not_tried"])
    assert "own sizes at once" in gaps and "other weights" in gaps


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        (f"torch.zeros_like({FORWARD})", "normal"),
        (FORWARD.replace("x.relu()", "x"), "signed"),
        # The norm's weights start as ones and zeros.
        (
            FORWARD.replace(
                "self.norm(self.conv(x.relu()))", "nn.functional.group_norm(self.conv(x.relu()), 4)"
            ),
            "normal",
        ),
    ],
)
def test_a_wrong_answer_fails(answer, forward, inputs):
    report = answer((FORWARD, forward), device="cpu")
    assert not report and report["findings"][0]["inputs"] == inputs
    assert "--problem" in report["findings"][0]["rerun"]


def test_a_file_that_is_no_problem_is_named(tmp_path):
    (tmp_path / "a.py").write_text("class Model: pass")
    with pytest.raises(heddle.UsageError, match="has no get_inputs"):
        heddle.check(tmp_path / "a.py", problem=tmp_path / "a.py")


def test_a_size_that_cannot_move_is_not_taken_for_its_equal(tmp_path):
    (tmp_path / "a.py").write_text(
        """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.layer_norm(x, [16])
class ModelNew(Model): pass
H, W = 16, 16
def get_inputs(): return [torch.rand(H, W)]
def get_init_inputs(): return []
"""
    )
    report = heddle.check(tmp_path / "a.py", problem=tmp_path / "a.py", device="cpu")
    assert report and "H 1..16, W 16" in report["tried"][0], report


def test_inputs_that_cannot_be_made_while_a_fault_is_shrunk_crash_nothing(tmp_path):
    picky = PROBLEM.replace(
        "    return [torch.rand(",
        "    assert batch_size > 8 or torch.empty(0).is_meta\n    return [torch.rand(",
    )
    wrong = PROBLEM.replace("class Model", "class ModelNew").replace("* factor", "* 0")
    (tmp_path / "problem.py").write_text(picky)
    (tmp_path / "answer.py").write_text(wrong)
    with pytest.raises(heddle.UsageError, match="inputs cannot be made at batch_size=1"):
        heddle.check(tmp_path / "answer.py", problem=tmp_path / "problem.py", device="cpu")
