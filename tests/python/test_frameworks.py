"""Frameworks must see the logical GPUs, and really share their work out."""

import importlib.util
import re
import shutil

import pytest
from conftest import JOBS, assert_agree

PACKAGES = {
    "accelerate": "accelerate",
    "trainer": "transformers",
    "lightning": "pytorch_lightning",
    "megatron": "megatron",
    "deepspeed": "deepspeed",
}


def launch(work, device, name, *flags, words=()):
    if not importlib.util.find_spec(package := PACKAGES[name.removesuffix("_gpt")]):
        pytest.skip(f"no {package}")
    shutil.copy(JOBS / "frameworks.py", work.folder / "job.py")
    return work.heddle("launch", "--device", device, *flags, "job.py", name, *words)


def losses(run, ranks):
    run.assert_clean()
    rows = re.findall(r"LOSS (\S+) (\w+) (\d+)", run.out)
    assert [row[1:] for row in rows] == [("cuda", str(ranks))] * ranks, run.out + run.err
    return [float(row[0]) for row in rows]


@pytest.mark.parametrize("name", PACKAGES)
def test_two_ranks_train_as_one_does(work, device, name):
    (one,) = losses(launch(work, device, name), 1)
    two = losses(launch(work, device, name, "-n", 2, "--check", "all"), 2)
    assert two == pytest.approx([one, one], rel=2e-3 if name == "trainer" else 1e-5)


@pytest.mark.parametrize(
    ("name", "flags"), [("accelerate", []), ("lightning", ["--spawns"]), ("megatron", [])]
)
def test_a_planted_hang_is_named_with_its_rank_and_line(work, device, name, flags):
    run = launch(work, device, name, "-n", 2, *flags, words=["hang"])
    assert run.status == 1 and run.fault, run.err
    assert re.search(
        rf"rank 1: .*barrier.*, at {work.site('planted')}$", run.fault["message"], re.M
    )
    assert re.search(rf"rank 0: .*made by \S*({PACKAGES[name]}|torch)/", run.fault["message"])


@pytest.mark.parametrize(
    "job",
    [
        "trainer accumulate",
        "megatron_gpt dp",
        "megatron_gpt tp",
        "deepspeed zero2",
        "deepspeed zero3",
    ],
)
def test_two_ranks_take_the_steps_of_one(work, device, job):
    name, word = job.split()
    launch(work, device, name, "--record", "one").assert_clean()
    flags = ("-n", 2, "--record", "two", "--like", "one")
    launch(work, device, name, *flags, words=[word]).assert_clean()
    count = 29 if name == "megatron_gpt" else 5
    compared = f"3 steps: the gradients of {count} parameters, and the updates of {count}"
    assert compared in assert_agree(work, "two", "one")["tried"]
