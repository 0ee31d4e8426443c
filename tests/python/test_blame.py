import pytest
from conftest import MODEL, assert_agree, first_finding, record

BOTH_STYLES = [
    ("doubled", "layers.1.mlp", "wrong_scale", "4.00 x expected, on every rank"),
    ("missing", "layers.1.mlp.down", None, ""),
    ("bias", "layers.1.mlp.down", "bias_repeated", "added 4 times"),
    ("qkv", "layers.1.attn", "unknown", "layers.1.attn.qkv is right"),
    ("gradient", "layers.1.mlp.up", "missing_reduction", "backward pass"),
]


@pytest.mark.parametrize(
    ("style", "fault", "module", "cause", "words"),
    [(style, *row) for style in ("--steps=1", "--dtensor") for row in BOTH_STYLES]
    + [
        ("--steps=1", "parameter", "layers.1.norm1", "missing_reduction", "norm1.bias"),
        ("--steps=1", "dropped", "layers.1.mlp.down", "partial_reduction", "lacks one"),
        ("--steps=1", "weights", "layers.1.mlp.down", "weights_differ", "already differ: weight"),
    ],
)
def test_a_fault_is_pinned_to_its_module(work, one, style, fault, module, cause, words):
    finding = first_finding(work, record(work, "four", 4, MODEL, style, "--fault", fault), one)
    assert (finding["module"], finding["cause"]) == (module, cause or "missing_reduction"), finding
    assert words in finding["summary"] + finding["detail"], finding


def test_rounding_that_grows_with_depth_is_no_fault_and_hides_none(work):
    deep = [MODEL, "--layers", 24, "--dtype", "bfloat16", "--layer", 22]
    record(work, "one", 1, *deep)
    errors = [
        m["error"] for m in assert_agree(work, record(work, "four", 4, *deep), "one")["modules"]
    ]
    assert errors[-1] > 3 * max(errors[:8]) > 0
    record(work, "four", 4, *deep, "--fault", "bias")
    assert first_finding(work, "four", "one")["module"] == "layers.22.mlp.down"
    work.heddle("diff", "four", "one", "--html", "report.html")
    assert (work.folder / "report.html").read_text().count("<circle") == len(errors)
