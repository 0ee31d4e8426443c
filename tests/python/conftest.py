import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import textwrap

import pytest
import torch

from heddle import _program

JOBS = pathlib.Path(__file__).parent / "jobs"
ROOT = JOBS.parents[2]
MODEL = ROOT / "examples/tensor_parallel.py"

PREAMBLE = """\
import os, sys, time
import torch, torch.distributed as dist
dist.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
x = torch.ones(4, 6, device="cuda")
"""


@dataclasses.dataclass
class Run:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def fault(self):
        assert self.report, self.err
        return self.report["fault"]

    def assert_clean(self):
        assert (self.status, self.fault) == (0, None), self.out + self.err


class Workplace:
    """Runs the heddle program in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "tmp").mkdir()
        self.environment = {
            **os.environ,
            "HEDDLE_PYTHON": sys.executable,
            "PYTHONHASHSEED": "0",  # Otherwise each job imports PyTorch several times.
            "TMPDIR": str(folder / "tmp"),
            "PATH": os.path.dirname(_program.path()) + os.pathsep + os.environ["PATH"],
        }

    def write(self, body, name="job.py", preamble=PREAMBLE):
        (self.folder / name).write_text(preamble + textwrap.dedent(body))
        return name

    def site(self, marker, name="job.py"):
        lines = (self.folder / name).read_text().splitlines()
        (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}")]
        return f"{name}:{number}"

    def start(self, *words, **keywords):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(
            [_program.path(), *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            text=True,
            **pipes | keywords,
        )

    def heddle(self, command, *words):
        file = self.folder / "report.json"
        file.unlink(missing_ok=True)
        with self.start(command, "--json", file, *words) as process:
            try:
                out, err = process.communicate(timeout=900)
            finally:
                process.kill()
        report = json.loads(file.read_text()) if file.exists() else None
        return Run(process.returncode, out, err, report)

    def fix_with_second_try(self, budget, *words):
        """For a search that may use up its budget. A slow machine gets a second, longer one."""
        run = self.heddle("fix", *words, "--budget", budget)
        if run.status == 1 and not run.report["rejected"]:
            run = self.heddle("fix", *words, "--budget", 8 * budget)
        return run

    def launch(self, body, *flags, ranks=4):
        return self.heddle("launch", "-n", ranks, *flags, self.write(body))


def without_launcher(work, script, ranks, *words):
    """As torchrun does, but meeting in a file: its store would listen on every interface."""
    starter = f"""
        import functools, os, runpy, sys
        import torch.distributed as dist
        import heddle
        dist.init_process_group = functools.partial(
            dist.init_process_group, init_method="file://{work.folder}/store",
            rank=int(os.environ["RANK"]), world_size={ranks})
        runpy.run_path({str(script)!r}, run_name="__main__")
    """
    command = [sys.executable, work.write(starter, "start.py", ""), *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen(command, cwd=work.folder, env=work.environment | {"RANK": str(r)}, **pipes)
        for r in range(ranks)
    ]
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


def record(work, name, ranks, *words):
    work.heddle("launch", "-n", ranks, "--record", name, *words).assert_clean()
    return work.folder / name


def first_finding(work, actual, expected):
    run = work.heddle("diff", actual, expected)
    assert (run.status, run.report and run.report["verdict"]) == (1, "fail"), run.out + run.err
    return run.report["findings"][0]


def assert_agree(work, actual, expected):
    run = work.heddle("diff", actual, expected)
    assert run.status == 0, run.out + run.err
    return run.report


@pytest.fixture(scope="session")
def one(tmp_path_factory):
    """The example model's recording on one rank."""
    return record(Workplace(tmp_path_factory.mktemp("one")), "one", 1, MODEL, "--steps", 2)


@pytest.fixture
def work(tmp_path):
    return Workplace(tmp_path)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        assert not os.environ.get("HEDDLE_REQUIRE_GPU")
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def llama():
    """The folder of SmolLM2-135M-Instruct, which has 9 query heads and 3 KV heads."""
    import huggingface_hub

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        return huggingface_hub.snapshot_download(
            name, allow_patterns=["config.json", "model.safetensors"]
        )
    except Exception as error:
        # The type of a network error depends on the HTTP library of huggingface_hub's version.
        pytest.skip(f"{name} is not cached, and cannot be downloaded: {error!r:.200}")
