"""`launch`, `fabric` and `reduce` exit with 2 when the main thing was not tested."""


def test_ranks_that_never_join_are_untested(work):
    work.write("import torch\nprint(torch.ones(2).sum())", preamble="")
    run = work.heddle("launch", "-n", 2, "job.py")
    assert run.status == 2 and "none of the 2 ranks joined" in run.report["untested"]
    assert run.report["untested"] in run.err
    for run in (work.heddle("launch", "job.py"), work.launch("", ranks=2)):
        assert (run.status, run.report["untested"]) == (0, None)
    run = work.heddle("launch", "-n", 2, work.write("raise SystemExit(7)", preamble=""))
    assert (run.status, run.report["untested"]) == (7, None)


def test_a_group_that_a_framework_makes_counts_once_it_is_used(work):
    body = (
        "accelerator = accelerate.Accelerator()\nif sys.argv[1:]: accelerator.wait_for_everyone()"
    )
    work.write(body, preamble="import accelerate, sys\n")
    assert work.heddle("launch", "-n", 2, "--device", "cpu", "job.py").status == 2
    work.heddle("launch", "-n", 2, "--device", "cpu", "job.py", "wait").assert_clean()


def test_drift_with_no_step_is_untested(work):
    run = work.launch("dist.all_reduce(x)", "--check", "drift", ranks=2)
    assert run.status == 2 and "compared no replicas" in run.report["untested"]


def test_a_fabric_with_no_gpu_is_not_healthy(work):
    words = "-s", "pairwise", "--prometheus", "node.prom"
    assert work.heddle("fabric", "--simulate", 4, *words).status == 0
    work.environment["CUDA_VISIBLE_DEVICES"] = ""
    run = work.heddle("fabric", *words)
    assert (run.status, run.report["diagnosis"]["verdict"]) == (2, "untested")
    assert "no GPU can be used" in run.err and "healthy" not in run.out
    metrics = (work.folder / "node.prom").read_text()
    assert 'verdict="healthy"} 0' in metrics and 'verdict="untested"} 1' in metrics


def test_a_gpu_with_no_figures_is_not_healthy(work):
    rows = [[0 if 3 in (i, j) or i == j else 300 for i in range(6)] for j in range(6)]
    work.write("\n".join(",".join(map(str, row)) for row in rows), "matrix.csv", "")
    run = work.heddle("fabric", "diagnose", "matrix.csv")
    assert run.status == 2 and "not tested: GPU 3" in run.out


def test_a_recording_of_nothing_is_untested(work):
    run = work.launch("", "--record", "empty", ranks=1)
    assert run.status == 2 and "no module's result" in run.report["untested"]


def test_a_command_that_ignores_the_candidate_reduces_nothing(work):
    work.write("x = 1\nraise ValueError('no ' + 'owner')", preamble="")
    work.write("#!/bin/sh\nexit 0", "test.sh", "")
    (work.folder / "test.sh").chmod(0o755)
    original = f"python3 {work.folder}/job.py"
    for words in (["--cmd", original, "--err-msg", "no owner"], ["--test", "test.sh"]):
        run = work.heddle("reduce", "job.py", "-o", "small.py", *words)
        assert run.status == 2 and "does not read the candidate" in run.err, run.err
        assert not (work.folder / "small.py").exists()
