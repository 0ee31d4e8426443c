"""The stand-in for GPUs, and its limits."""

from conftest import JOBS


def test_it_behaves_as_a_gpu_does(work, device):
    run = work.heddle("launch", "-n", 2, "--device", device, JOBS / "gpu_semantics.py")
    run.assert_clean()
    assert run.out == "all hold\n" * 2 and "Failed to record" not in run.err


def test_each_gpu_has_its_own_tensors(work):
    run = work.launch("print(x.device); x + x.to(1 - rank)", "--device", "cpu", ranks=2)
    assert sorted(run.out.split()) == ["cuda:0", "cuda:1"]
    assert run.status == 1 and "same device" in run.err


def test_what_it_cannot_do_is_not_the_users_bug(work):
    body = """
        if rank == 1:
            x.to_sparse()  # here
        dist.barrier()
    """
    run = work.launch(body, "--device", "cpu", ranks=2)
    assert (run.status, run.fault) == (2, None), run.err
    assert work.site("here") in run.report["untested"] and "no bug in your job" in run.err


def test_without_a_compiler_only_jobs_for_the_cpu_run(work):
    work.environment |= {"CXX": "no-such-compiler", "HEDDLE_CACHE": str(work.folder / "cache")}
    run = work.launch("", "--device", "cpu", ranks=2)
    assert run.status == 2 and "no-such-compiler" in run.err, run.err
    source = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier()"
    work.heddle(
        "launch", "-n", 2, "--device", "cpu", work.write(source, preamble="")
    ).assert_clean()
