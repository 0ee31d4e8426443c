"""Logical nodes, torchrun's flags, and what differs between real ranks."""

import os
import resource
import subprocess
import sys

import pytest
from conftest import PREAMBLE

ON_A_NODE = PREAMBLE.replace("set_device(rank)", 'set_device(int(os.environ["LOCAL_RANK"]))')


def test_nodes_have_torchruns_variables_and_their_own_gpus(work, device):
    body = """
        dist.all_reduce(x)
        names = "LOCAL_RANK GROUP_RANK LOCAL_WORLD_SIZE GROUP_WORLD_SIZE WORLD_SIZE".split()
        print(rank, *map(os.environ.get, names), torch.cuda.device_count(), int(x[0, 0]))
    """
    flags = ["--nnodes", "1:3", "-n", 2, "--device", device, "--local-ranks-filter", 1]
    run = work.heddle("launch", *flags, work.write(body, preamble=ON_A_NODE))
    run.assert_clean()
    assert sorted(run.out.splitlines()) == [f"{2 * n + 1} 1 {n} 2 3 6 2 6" for n in range(3)]


def test_the_second_node_has_no_gpu_for_a_global_rank(work, device):
    run = work.launch("dist.all_reduce(x)", "--nnodes", 2, "--device", device, ranks=2)
    assert run.status == 1 and set(run.fault["ranks"]) <= {2, 3}
    assert "invalid device ordinal" in run.err


def test_torchruns_other_flags_are_taken(work):
    work.write(
        "dist.all_reduce(x); print(os.environ['LOCAL_RANK'], sys.argv[1:])",
        "train",
        f"#!{sys.executable}\n" + ON_A_NODE,
    )
    (work.folder / "train").chmod(0o755)
    flags = "--log_dir logs -r 3 -t 0 --local-addr a --start-method spawn --run-path --no-python"
    run = work.heddle("launch", "-n", 2, *flags.split(), "--virtual-local-rank", "./train", "-r")
    run.assert_clean()
    assert run.out == "0 ['-r']\n" * 2 and "no log files are written" in run.err


def test_ranks_hash_strings_differently_unless_the_seed_is_fixed(work):
    body = "print(rank, hash('weight'))"
    assert len({line.split()[1] for line in work.launch(body).out.splitlines()}) == 1
    del work.environment["PYTHONHASHSEED"]
    hashes = dict(line.split() for line in work.launch(body).out.splitlines())
    assert hashes["0"] != hashes["1"] and hashes["0"] != hashes["2"]


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="its shadow takes terabytes")
def test_it_runs_under_a_limit_on_address_space(work):
    probe = "import torch; print(open('/proc/self/statm').read().split()[0])"
    pages = int(subprocess.check_output([sys.executable, "-c", probe]))
    limit = pages * resource.getpagesize() + (3 << 30)
    script = work.write("dist.all_reduce(x); print(int(x[0, 0]))")
    with work.start(
        *("launch", "-n", 2, "--device", "cpu", script),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    ) as job:
        out, err = job.communicate()
    assert (job.returncode, out) == (0, "2\n2\n"), err
