"""Publicly reported faults. benchmarks/training_faults.py scores all of them."""

import pytest
from conftest import JOBS, assert_agree, first_finding, record

FAULTS = JOBS.parents[1] / "training_faults"


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("clip_by_shard_norm", "local_norm"),
        ("context_parallel_loss_scale", "scaled_by_ranks"),
        ("flat_shards_skip_decay", "optimizer_differs"),
        ("mean_of_token_means", "mean_of_means"),
        ("overflow_skips_one_rank", "not_updated"),
        ("pipeline_drops_last_layer", "module_skipped"),
        ("pipeline_tied_embedding", "missing_reduction"),
    ],
)
def test_the_fault_is_found_and_its_twin_passes(work, job, cause):
    words = ("--device", "cpu", FAULTS / f"{job}.py")
    one = record(work, "one", 1, *words)
    assert_agree(work, record(work, "twin", 2, *words), one)
    assert first_finding(work, record(work, "fault", 2, *words, "--fault"), one)["cause"] == cause
