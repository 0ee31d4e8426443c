"""HEDDLE_WATCH and `heddle triage` together, on real backends under torchrun with two nodes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from conftest import JOBS

import heddle

JOB = JOBS / "watched.py"


def site(marker):
    lines = enumerate(JOB.read_text().splitlines(), 1)
    (number,) = [n for n, line in lines if line.endswith(f"# {marker}")]
    return f"{JOB}:{number}"


@contextlib.contextmanager
def torchrun(folder, fault, culprit=0, backend="gloo", **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--nnodes=2", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"HEDDLE_WATCH": str(folder), "HEDDLE_WATCH_SECONDS": "2"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **variables}
    launcher = [sys.executable, "-m", "torch.distributed.run", *flags]
    nodes = [
        subprocess.Popen(
            [*launcher, f"--node-rank={node}", JOB, backend, fault, str(culprit)], env=environment
        )
        for node in range(2)
    ]
    try:
        yield nodes
    finally:
        for node in nodes:
            node.terminate()
        for node in nodes:
            node.wait()


def finish(nodes):
    return [node.wait(300) for node in nodes]


def wait_for(folder, reason, ranks=range(4), backend="gloo"):
    """Until these ranks have written a note with that reason, and a dump with stacks."""
    deadline = time.monotonic() + 300
    for rank in ranks:
        note, dump = folder / f"watch_rank_{rank}", folder / f"{backend}_trace_rank_{rank}"
        while not (
            note.exists()
            and json.loads(note.read_text())["reason"] == reason
            and (reason == "start" or dump.exists() and b"watched.py" in dump.read_bytes())
        ):
            assert time.monotonic() < deadline, f"rank {rank} wrote nothing"
            time.sleep(0.1)


def test_a_stalled_rank_is_named_with_its_line(tmp_path, device):
    backend = "nccl" if device == "cuda" else "gloo"
    # NCCL may take longer to start than a stall takes to be noticed.
    seconds = "15" if device == "cuda" else "2"
    with torchrun(tmp_path, "stall", 3, backend, HEDDLE_WATCH_SECONDS=seconds):
        wait_for(tmp_path, "stall", backend=backend)
    report = heddle.triage(tmp_path)
    fault = report["fault"]
    assert (report.ok, fault["kind"], fault["ranks"]) == (False, "stall", [3])
    assert fault["sites"][0] in site("stall")
    assert f"rank 3 ({socket.gethostname()}) never entered all_reduce 6 of " in fault["message"]
    assert "heddle launch --nnodes 2 -n 2 " in report["next_step"]


def test_a_late_rank_is_named_and_an_earlier_run_is_kept_apart(tmp_path):
    with torchrun(tmp_path, "raise", 1) as nodes:
        assert any(finish(nodes))
    with torchrun(tmp_path, "late", 2) as nodes:
        assert finish(nodes) == [0, 0]
    report = heddle.triage(tmp_path)
    assert (report.ok, report["stragglers"]) == (True, [2]), report
    lost = report["slowness"]["sites"]
    assert lost[0] in site("last") and lost[1] in site("first")
    fault = heddle.triage(tmp_path / "earlier/1")["fault"]
    assert (fault["kind"], fault["ranks"]) == ("crash", [1])
    assert "ValueError: no such shard" in fault["message"] and fault["sites"][0] in site("raise")


@pytest.mark.parametrize(("fault", "kind"), [("kill", "silent"), ("leave", "exit")])
def test_a_rank_that_is_gone_is_named(tmp_path, fault, kind):
    with torchrun(tmp_path, fault, 3) as nodes:
        assert any(finish(nodes))
    found = heddle.triage(tmp_path)["fault"]
    assert (found["kind"], found["ranks"]) == (kind, [3]), found


def test_a_pause_that_has_ended_is_no_fault(tmp_path):
    with torchrun(tmp_path, "pause", STEPS="100000"):
        wait_for(tmp_path, "running")
        # Ending the nodes one by one would be a fault of its own.
        assert heddle.triage(tmp_path)["fault"] is None


def run_alone(tmp_path, body, folder):
    script = f"""import os, signal, threading, time, torch, torch.distributed as dist, heddle
dist.init_process_group("gloo", rank=0, world_size=1, store=dist.HashStore())
dist.all_reduce(torch.ones(1))
{body}
# PyTorch aborts if a thread of Gloo's still holds a tensor when the interpreter ends.
dist.destroy_process_group()"""
    environment = os.environ | {"HEDDLE_WATCH": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_signal_asks_for_a_dump_unless_the_job_uses_it(tmp_path):
    body = f"""
os.kill(os.getpid(), signal.SIGUSR2)
while not os.path.exists("dumps/gloo_trace_rank_0"): time.sleep(0.1)
signal.signal({signal.SIGUSR2:d}, lambda *_: print("the job's own"))
os.kill(os.getpid(), signal.SIGUSR2)"""
    assert run_alone(tmp_path, body, "dumps").stdout == "the job's own\n"


def test_a_folder_that_cannot_be_made_does_not_harm_the_job(tmp_path):
    (tmp_path / "file").touch()
    done = run_alone(tmp_path, "time.sleep(0.5)", "file/dumps")
    assert done.stderr.count("HEDDLE_WATCH has stopped") == 1


def test_nothing_runs_without_the_variable(tmp_path):
    body = "import sys; print('heddle._watch' in sys.modules, threading.active_count())"
    assert run_alone(tmp_path, body, "").stdout == "False 1\n"
