import subprocess
import sys

import pytest
import torch
from conftest import JOBS, without_launcher


@pytest.mark.parametrize("backend", ["nccl", "heddle"])
def test_every_call_is_served(work, device, backend):
    run = work.heddle("launch", "-n", 3, "--device", device, JOBS / "collectives.py", backend)
    run.assert_clean()
    assert run.out == "all served\n" * 3
    assert run.report["device"] == device
    assert ("mapped onto the CPU" in run.err) == (device == "cpu")


def test_stock_parallelism_equals_one_process_and_raises_no_alarm(work, device):
    kinds = [
        "tensor_parallel",
        "ddp",
        "fsdp2",
        "fsdp2_with_tensor_parallel",
        "pipeline",
        "compiled",
        "distributed_checkpoint",
        "mixed_precision_with_timing",
    ]
    flags = ["--device", device, "--check", "all", "--strict"]
    run = work.heddle("launch", "-n", 4, *flags, JOBS / "parallel.py", *kinds)
    run.assert_clean()
    assert run.out.splitlines() == [f"{kind} agrees" for kind in kinds]


def test_llama_under_the_plan_of_transformers(work, llama):
    script = [JOBS / "llama.py", llama, "float32"]
    subprocess.run([sys.executable, *script, work.folder / "one.pt"], check=True)
    work.heddle("launch", "-n", 3, *script, "three.pt").assert_clean()
    one, three = (torch.load(work.folder / name) for name in ("one.pt", "three.pt"))
    assert three["inner"] * 3 == one["inner"]
    torch.testing.assert_close(three["logits"], one["logits"], atol=1e-3, rtol=1e-3)


def test_the_backend_works_without_the_launcher(work):
    for output in without_launcher(work, JOBS / "collectives.py", 2, "heddle"):
        assert "all served" in output, output


def test_a_death_is_an_error_without_the_launcher(work):
    body = """
        import os, torch.distributed as dist
        dist.init_process_group("heddle")
        if dist.get_rank() == 1:
            os._exit(9)
        dist.barrier()  # waits
    """
    outputs = without_launcher(work, work.write(body, preamble=""), 2)
    assert "rank 1: died" in outputs[0]
    assert work.site("waits") in outputs[0]


def test_code_after_a_graph_break_keeps_its_values(work, device):
    body = """
        @torch.compile(backend="eager")
        def arithmetic(a, b):
            for _ in range(1):
                print(end="")
            dist.barrier()
            return a + b, a - b, a * b, a / b
        assert [int(one[0, 0]) for one in arithmetic(x * 6, x * 2)] == [8, 4, 12, 3]
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 2).cuda())
        for _ in range(2):
            torch.compile(net, backend="eager")(x).sum().backward()
    """
    work.launch(body, "--device", device, ranks=2).assert_clean()


def test_uneven_inputs_and_an_overflowing_scale_are_no_faults(work, device):
    body = """
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 2).cuda())
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        scaler = torch.amp.GradScaler(init_scale=2.0**40)
        with torch.autocast("cuda"):
            loss = net(x).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
        with net.join():
            for _ in range(1 + rank):
                net(x).sum().backward()
        dist.all_reduce(x / 0)  # infinite
    """
    run = work.launch(body, "--device", device, "--strict", "--check", "nan", ranks=2)
    assert (run.fault["kind"], run.fault["sites"]) == ("not_finite", [work.site("infinite")])
