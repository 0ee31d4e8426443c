"""Scripts that start their own ranks."""

import pytest

SCRIPT = """\
import os, sys, torch, torch.distributed as dist, torch.multiprocessing as mp

def work(rank, ranks):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", "tcp://127.0.0.1:1", rank=rank, world_size=ranks)
    dist.all_reduce(x := torch.ones(1, device=rank))
    if rank == 1:
        {odd}  # odd
    dist.all_reduce(x)  # usual
    print(rank, int(x), flush=True)

if __name__ == "__main__":
    assert "RANK" not in os.environ and "WORLD_SIZE" not in os.environ
    for ranks in (torch.cuda.device_count(), 2)[:{jobs}]:
        mp.start_processes(work, (ranks,), ranks, start_method="{method}")
"""


def launch(work, device, odd="pass", method="spawn", jobs=1):
    script = work.write(SCRIPT.format(odd=odd, method=method, jobs=jobs), preamble="")
    return work.heddle("launch", "--spawns", "-n", 3, "--device", device, script)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_one_job_follows_another(work, device, method):
    run = launch(work, device, method=method, jobs=2)
    run.assert_clean()
    assert sorted(run.out.splitlines()) == ["0 4", "0 9", "1 4", "1 9", "2 9"]


@pytest.mark.parametrize(
    ("odd", "kind"),
    [
        ("dist.barrier()", "mismatch"),
        ("1 / 0", "crash"),
        ("return", "exit"),
        ("os._exit(0)", "crash"),
    ],
)
def test_a_fault_is_named(work, odd, kind):
    run = launch(work, "cpu", odd, "fork")
    assert (run.status, run.fault["kind"], run.fault["ranks"]) == (1, kind, [1]), run.err
    assert work.site("odd" if odd in ("dist.barrier()", "1 / 0") else "usual") in run.fault["sites"]


def test_a_script_that_spawns_nothing_is_untested(work):
    run = work.heddle("launch", "--spawns", "-n", 2, work.write("import torch", preamble=""))
    assert run.status == 2 and "none of the 2 ranks" in run.report["untested"]
