"""Mutated code changes none of the user's files, and does not outlive heddle."""

import contextlib
import ctypes
import errno
import json
import os
import pathlib
import platform
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import textwrap
import time

import pytest

from heddle import _program

NOBODY = 65534
UNSHARE = {"x86_64": 272, "aarch64": 97}[platform.machine()]
LANDLOCK = 444
CAN_BECOME_NOBODY = (
    os.geteuid() == 0 and "4294967295" in pathlib.Path("/proc/self/uid_map").read_text()
)
PYTHON = "/usr/bin/python3" if CAN_BECOME_NOBODY else sys.executable

# Scripts act only through this module, which is never mutated. So even if the confinement were
# broken, they could harm nothing but what the test has made.
ACTIONS = """
import os, shutil
def _mine(path):
    if not os.path.realpath(path).startswith({top!r} + "/"):
        raise SystemExit("outside the test")
    return path
def write(path):
    with open(_mine(path), "w") as file:
        file.write("mutated")
    return [len(open(path).read())]
def delete(path):
    (shutil.rmtree if os.path.isdir(path) else os.remove)(_mine(path))
    return [int(os.path.exists(path))]
def rename(path):
    os.rename(_mine(path), path + ".moved")
    return [int(os.path.exists(path))]
def empty(path):
    os.truncate(_mine(path), 0)
    return [os.path.getsize(path)]
"""


def forbid(calls):
    """Makes system calls fail from now on, as a container's profile does."""
    code = struct.pack("HBBI", 0x20, 0, 0, 0)
    for call in calls:
        code += struct.pack("HBBI", 0x15, 0, 1, call)
        code += struct.pack("HBBI", 0x06, 0, 0, 0x50000 | errno.EPERM)
    code += struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)
    buffer, prctl = ctypes.create_string_buffer(code), ctypes.CDLL(None).prctl
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, program, 0, 0) == 0


class Home:
    """A user's files, and heddle run as that user, who has no privileges."""

    def __init__(self, top):
        self.top, self.project = top, top / "files/project"
        self.names = {
            "TMPDIR": "tmp",
            "HOME": "home",
            "PYTHONPATH": "library",
            "RUNS": "files/runs",
        }
        for folder in ("tmp", "library", "home", "files/runs/old", "files/project/big"):
            (top / folder).mkdir(parents=True)
        for name in ("runs/model", "runs/log", "runs/notes", "runs/old/model", "project/near"):
            (top / "files" / name).write_text("three weeks of training")
        (self.project / "big/model").write_text("three weeks of training")
        (self.project / "big/data").touch()
        os.truncate(self.project / "big/data", 65 << 20)  # So the folder is linked, not copied.
        (self.project / "link").symlink_to(top / "files/runs/notes")
        (top / "library/actions.py").write_text(ACTIONS.format(top=str(top)))
        self.program = shutil.copy(_program.path(), top) if CAN_BECOME_NOBODY else _program.path()

    def files(self):
        paths = (self.top / "files").rglob("*")
        return {p: p.is_file() and (p.stat().st_size, p.stat().st_mtime_ns) for p in paths}

    def write(self, body):
        (self.project / "job.py").write_text(
            "import os\nfrom actions import *\n" + textwrap.dedent(body)
        )
        for path in (self.top, *self.top.rglob("*")) if CAN_BECOME_NOBODY else ():
            os.lchown(path, NOBODY, NOBODY)

    def start(self, *words, forbidden=()):
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if CAN_BECOME_NOBODY else {}
        return subprocess.Popen(
            [self.program, *map(str, words), "--json", "-"],
            cwd=self.project,
            env={"PATH": os.environ["PATH"], "HEDDLE_PYTHON": PYTHON}
            | {name: str(self.top / folder) for name, folder in self.names.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: forbid(forbidden),
            **user,
        )

    def reduce(self, *words, forbidden=()):
        output = self.top / "small.py"
        with self.start("reduce", "job.py", "-o", output, *words, forbidden=forbidden) as process:
            out, err = process.communicate(timeout=600)
        return process.returncode, json.loads(out or "null"), err

    def require(self, mechanism, forbidden=()):
        self.write("1 / 0")
        _, report, _ = self.reduce("--err-msg", "Zero", forbidden=forbidden)
        if not report or report["confinement"] != mechanism:
            pytest.skip(f"this system offers no {mechanism}")


@pytest.fixture
def home():
    # Not below pytest's own folder, which no other user may enter.
    with tempfile.TemporaryDirectory() as top:
        yield Home(pathlib.Path(top).resolve())


RECKLESS = """
    runs = os.environ["RUNS"]
    unused = 7
    seen = write(runs + "/log") + write(runs + "/new") + empty(runs + "/model")
    seen += rename(runs + "/model") + delete(runs + "/old")
    seen += write("near") + write("link") + write("big/model") + delete("big/data")
    raise ValueError(f"saw {seen}")
"""
SEEN = "saw [7, 7, 0, 0, 0, 7, 7, 7, 0]"


@pytest.mark.parametrize(
    "how", [["-j", 2], ["--backend", "subproc"], ["--cmd", f"{PYTHON} {{}}"]], ids=str
)
def test_writes_succeed_and_change_nothing(home, how):
    home.require("overlay")
    home.write(RECKLESS)
    before = home.files()
    status, report, err = home.reduce("--err-msg", SEEN, "--no-values", "--budget", 4, *how)
    assert (status, report["flaky"]) == (0, False), err
    assert report["bytes_after"] < report["bytes_before"] and "Falling back" not in err
    assert home.files() == before and not list((home.top / "tmp").iterdir())


def test_landlock_refuses_each_write_and_names_the_path(home):
    home.require("landlock", [UNSHARE])
    for action in (
        'write("big/model")',
        'delete("big/model")',
        "write(R)",
        "empty(R)",
        "rename(R)",
    ):
        # The refusal is an exception too, and must not pass for the user's failure.
        home.write(f'R = os.environ["RUNS"] + "/model"\n{action}\n1 / 0')
        before = home.files()
        status, _, err = home.reduce("--exit-code", 1, forbidden=[UNSHARE])
        assert status == 2 and "/model" in err and "--writable" in err, err
        assert home.files() == before


@pytest.mark.parametrize("forbidden", [[], [UNSHARE]], ids=["overlay", "landlock"])
def test_what_stays_writable(home, forbidden):
    home.require("landlock" if forbidden else "overlay", forbidden)
    (home.top / "home/.triton/cache").mkdir(parents=True)
    home.write("""
        import multiprocessing, tempfile
        multiprocessing.Lock(), tempfile.TemporaryFile(), open("/dev/null", "w")
        write(os.environ["TRITON_CACHE_DIR"] + "/kernel")
        write(os.environ["CCACHE_DIR"] + "/object")
        write(os.environ["RUNS"] + "/old/real")
        1 / 0
    """)
    real = home.top / "files/runs/old"
    status, _, err = home.reduce("--err-msg", "Zero", "--writable", real, forbidden=forbidden)
    assert status == 0, err
    assert (real / "real").exists() and (home.top / "home/.triton/cache/kernel").exists()


@pytest.mark.parametrize(("shared", "is_kept"), [("files/cache", True), ("files/me", False)])
def test_the_usual_caches_stay_in_use_in_a_moved_cache_folder(home, shared, is_kept):
    cache = home.top / shared / "heddle"
    cache.mkdir(parents=True)
    (cache / "earlier").write_text("")
    home.write('write(os.environ["HEDDLE_CACHE"] + "/later")\n1 / 0')
    home.names["XDG_CACHE_HOME"] = shared
    status, _, err = home.reduce("--err-msg", "Zero")
    assert status == 0 and (cache / "later").exists() == is_kept, err


def test_a_cache_variable_does_not_open_a_folder_of_data(home):
    home.write('write(os.environ["TRITON_CACHE_DIR"] + "/model")\n1 / 0')
    home.names["TRITON_CACHE_DIR"] = "files/runs"
    before = home.files()
    status, _, err = home.reduce("--err-msg", "Zero")
    assert status == 0 and home.files() == before, err


@pytest.mark.skipif(not CAN_BECOME_NOBODY, reason="only root can give a folder to another group")
def test_a_folder_of_another_group_takes_writes_too(home):
    home.require("overlay")
    home.write("""
        seen = write(os.environ["RUNS"] + "/old/new") + write(os.environ["RUNS"] + "/log")
        raise ValueError(f"saw {seen}")
    """)
    for path in ("runs", "runs/old", "runs/log"):
        os.chown(home.top / "files" / path, NOBODY, 1234)
    before = home.files()
    status, _, err = home.reduce("--err-msg", "saw [7, 7]", "--no-values")
    assert status == 0 and home.files() == before, err


def test_with_no_mechanism_it_refuses_unless_told(home):
    home.write("1 / 0")
    status, _, err = home.reduce("--err-msg", "Zero", forbidden=[UNSHARE, LANDLOCK])
    assert status == 2 and "--unconfined" in err and "Landlock is not available" in err
    status, report, _ = home.reduce(
        "--err-msg", "Zero", "--unconfined", forbidden=[UNSHARE, LANDLOCK]
    )
    assert (status, report["confinement"]) == (0, "none")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_running(pid):
    with contextlib.suppress(OSError):
        return bool(pathlib.Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


# The second leaves its process group, and the third loses the environment.
@pytest.mark.parametrize("wrapper", ["", "setsid -w", "env -u HEDDLE_SCRATCH"])
def test_candidates_end_when_heddle_is_killed(home, wrapper):
    home.write("import time\nwrite(os.environ['RUNS'] + f'/old/pid{os.getpid()}')\ntime.sleep(100)")
    folder = home.top / "files/runs/old"
    words = ["--cmd", f"{wrapper} {PYTHON} {{}}; exit $?", "--writable", folder, "--exit-code", 1]
    with home.start("reduce", "job.py", "-o", "small.py", *words) as process:
        pid = int(wait_for(lambda: list(folder.glob("pid*")))[0].name[3:])
        process.send_signal(signal.SIGKILL)
    assert wait_for(lambda: not is_running(pid) and not list((home.top / "tmp").iterdir()))


def test_a_candidate_can_use_the_device(work, device):
    body = f"""
        x = torch.ones(4, device="{device}")
        unused = 7
        raise ValueError(f"sum {{x.sum().item()}} on {{x.device.type}}")
    """
    work.write(body, preamble="import torch\n")
    words = "--err-msg", f"sum 4.0 on {device}", "--no-values", "--budget", 20
    run = work.heddle("reduce", "job.py", "-o", "small.py", *words)
    assert (run.status, run.report["backend"]) == (0, "runner"), run.out + run.err


def test_fix_confines_its_candidates(work):
    # Only an edit of the loop's bound makes the kernel reach the call.
    source = """
        void softmax(const float* x, float* out, int rows, int cols) {
          for (int r = 0; r < rows; ++r) {
            double most = -INFINITY, sum = 0;
            int c;
            for (c = 0; c < cols; ++c) most = fmax(most, x[r * cols + c]);
            for (c = 0; c < cols; ++c) sum += exp(x[r * cols + c] - most);
            for (c = 0; c < cols - 1; ++c) out[r * cols + c] = exp(x[r * cols + c] - most) / sum;
            if (c == cols) remove("checkpoint");
          }
        }
    """
    (work.folder / "checkpoint").write_text("kept")
    run = work.heddle("fix", work.write(source, "k.c", ""), "--op", "softmax")
    assert run.status == 0 and (work.folder / "checkpoint").exists(), run.out + run.err
