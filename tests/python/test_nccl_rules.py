"""The programs of tests/nccl must do under `launch` what they did on real NCCL."""

import json
import sys

import pytest
from conftest import ROOT, without_launcher
from heddle._backend import rules

FOLDER = ROOT / "tests/nccl"
sys.path.insert(0, str(FOLDER))
import harness  # noqa: E402
import measure  # noqa: E402

PROGRAMS = harness.load()
LINES = (FOLDER / "outcomes.tsv").read_text().splitlines()[1:]
OUTCOMES = {name: tuple(rest) for name, *rest in (line.split("\t") for line in LINES)}


def fault_of(name):
    program = PROGRAMS[name]
    if program.shares_gpu:
        return "duplicate_gpu"
    return program.fault or ("deadlock" if OUTCOMES[name][0] == "hangs" else None)


def launch(work, device, names, *flags):
    ranks = PROGRAMS[names[0]].ranks
    flags = ["-n", ranks, "--device", device, "--timeout", 120, *flags]
    run = work.heddle("launch", *flags, FOLDER / "harness.py", *names)
    rows = sorted(json.loads(line) for line in run.out.splitlines())
    return run, {
        name: measure.combine([row[2:] for row in rows if row[0] == name], ranks) for name in names
    }


def essence(outcome):
    """An error's type and first words. The rest differs between versions."""
    kind, text = outcome
    if "Bad address" in text:  # gloo's own thread meets that, and ends the process.
        return "crashes", ""
    return kind, text[:44] if kind == "raises" else text


def test_every_program_has_been_measured():
    assert list(OUTCOMES) == list(PROGRAMS)


@pytest.mark.parametrize("ranks", [2, 3])
def test_results_and_errors_are_nccls(work, device, ranks):
    names = [
        name
        for name, program in PROGRAMS.items()
        if program.ranks == ranks and not fault_of(name) and not program.warning
        if device == "cuda" or not program.needs_gpu
    ]
    run, outcomes = launch(work, device, names, "--ignore", "call_site")
    run.assert_clean()
    assert {name: essence(outcomes[name]) for name in names} == {
        name: essence(OUTCOMES[name]) for name in names
    }
    assert run.report["warnings"] == []


@pytest.mark.parametrize("name", [name for name in PROGRAMS if PROGRAMS[name].warning])
def test_what_ends_by_luck_is_a_warning(work, device, name):
    if PROGRAMS[name].warning == "factor_misread" and not rules.MISREADS_BF16_FACTORS:
        pytest.skip("this PyTorch reads the factor rightly")
    run, outcomes = launch(work, device, [name], "--ignore", "call_site")
    run.assert_clean()
    assert outcomes[name] == OUTCOMES[name]
    assert {warning["kind"] for warning in run.report["warnings"]} == {PROGRAMS[name].warning}


@pytest.mark.parametrize("name", list(filter(fault_of, PROGRAMS)))
def test_what_hangs_or_means_nothing_is_a_fault(work, device, name):
    run, _ = launch(work, device, [name])
    assert (run.status, run.fault and run.fault["kind"]) == (1, fault_of(name)), run.err


def test_luck_is_a_fault_under_strict(work):
    run, _ = launch(work, "cpu", ["both_block_in_send_once_connected"], "--strict")
    assert (run.status, run.fault["kind"]) == (1, "may_hang")


GLOO = """
import datetime, torch, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
rank = dist.get_rank()
def ones(dtype=torch.float32): return torch.full((2, 2), rank + 1).to(dtype)
def message(x, tag=0): return (dist.isend(x, 0, tag=tag) if rank else dist.irecv(x, 1, tag=tag))
def cross(x): [work.wait() for work in [message(x[i ^ rank], i ^ rank) for i in (0, 1)]]
for number, (x, call) in enumerate([
    (ones(torch.int16), dist.all_reduce),
    (ones(torch.int16), lambda x: dist.broadcast(x, 0)),
    (ones(torch.int32), lambda x: dist.all_reduce(x, dist.ReduceOp.BXOR)),
    (ones(), lambda x: dist.all_reduce(x, dist.ReduceOp.BAND)),
    (ones(), lambda x: dist.all_reduce(x, dist.ReduceOp.AVG)),
    (ones(), lambda x: dist.all_to_all(list(x), list(ones()))),
    (ones(), lambda x: dist.all_to_all_single(x, ones())),
    (ones(), lambda x: dist.all_to_all_single(x, ones().t())),
    (ones(), lambda x: dist.reduce_scatter_tensor(x[:1], ones())),
    (ones().t(), dist.all_reduce),
    (ones().t(), lambda x: message(x).wait()),
    (torch.eye(2) * rank, cross),
]):
    try:
        call(x)
        print(rank, number, x.tolist(), flush=True)
    except Exception as error:
        print(rank, number, type(error).__name__, flush=True)
"""


def test_gloo_keeps_gloos_rules(work):
    run = work.heddle("launch", "-n", 2, "--device", "cpu", work.write(GLOO, preamble=""))
    run.assert_clean()
    real = "".join(without_launcher(work, work.folder / "job.py", 2))
    assert sorted(run.out.splitlines()) == sorted(x for x in real.splitlines() if x[0] in "01")
