"""heddle launch beside torchrun with gloo.

Usage: python3 benchmarks/launch.py [--device cpu|cuda] [--ranks 8] [--memory-of 64] [--faults]

The interpreter needs PyTorch. Times are medians; memory is the summed PSS of every process.
"""

import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

from launching import launch_command, new_parser

FIRST_STEP = """
import sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64).to(sys.argv[1]))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(8, 64, device=sys.argv[1])).sum().backward()
optimizer.step()
dist.barrier()
if dist.get_rank() == 0:
    print(time.time(), flush=True)
time.sleep(float(sys.argv[2]))
dist.destroy_process_group()
"""
ALL_REDUCE = """
import json, statistics, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
medians = {}
for size in map(int, sys.argv[2:]):
    x, times = torch.randn(size // 4, device=sys.argv[1]) * 1e-30, []
    repeats = 20 if size <= 1 << 20 else 2
    for batch in range(9):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(x)
        x[0].item()
        times.append((time.perf_counter() - start) / repeats)
        x.normal_()
    medians[size] = statistics.median(times[2:])
if dist.get_rank() == 0:
    print(json.dumps(medians))
dist.destroy_process_group()
"""
FAULTY = """
import sys, time, torch, torch.distributed as dist
dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())
x, other = torch.ones(8, device="cuda"), dist.new_group()
dist.all_reduce(x)
if dist.get_rank() == 1:
    print(time.time(), flush=True)
    exec(sys.argv[1])
dist.all_reduce(x)
"""
FAULTS = [
    "dist.all_reduce(x[:4])",
    "dist.all_reduce(x.int())",
    "dist.all_reduce(x, dist.ReduceOp.MAX)",
    "dist.broadcast(x, 0)",
    "sys.exit()",
    "dist.all_reduce(x, group=other)",
]


def summed_pss(pid: int) -> int:
    process = pathlib.Path(f"/proc/{pid}")
    own = int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) << 10
    children = (file.read_text().split() for file in process.glob("task/*/children"))
    return own + sum(summed_pss(int(child)) for listed in children for child in listed)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--memory-of", type=int, default=0, help="ranks")
    parser.add_argument("--faults", action="store_true")
    arguments = parser.parse_args()
    heddle = launch_command(arguments)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

    with tempfile.TemporaryDirectory() as folder:

        def start(
            launcher: list[str], ranks: int, source: str, *words: object
        ) -> subprocess.Popen[str]:
            script = pathlib.Path(folder, "job.py")
            script.write_text(source)
            command = [*launcher, f"--nproc-per-node={ranks}", str(script), *map(str, words)]
            return subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env=environment,
            )

        sizes = [1 << power for power in (2, 12, 16, 20, 23, 26)]
        for name, launcher in (("heddle", heddle), ("torchrun", torchrun)):
            waits = []
            for _ in range(arguments.starts):
                begin = time.time()
                job = start(launcher, arguments.ranks, FIRST_STEP, arguments.device, 0)
                waits.append(float(job.communicate()[0]) - begin)
            if waits:
                print(f"{name}: first step after {statistics.median(waits):.2f} s")
            job = start(launcher, arguments.ranks, ALL_REDUCE, arguments.device, *sizes)
            times = json.loads(job.communicate()[0])
            print(
                f"{name}:",
                "; ".join(f"{size} B {1e3 * t:.3f} ms" for size, t in times.items()),
                flush=True,
            )

        for fault in FAULTS if arguments.faults else ():
            made = float(start(heddle, 4, FAULTY, fault).communicate()[0])
            print(f"{fault}: the job had ended {time.time() - made:.2f} s later")
        if arguments.memory_of:
            with start(heddle, arguments.memory_of, FIRST_STEP, arguments.device, 5) as job:
                assert job.stdout and job.stdout.readline()
                print(f"{arguments.memory_of} ranks: {summed_pss(job.pid) / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
