"""False alarms of `heddle diff` on recordings.

Usage: python3 benchmarks/recordings.py [--seeds 20] [--jobs 1] [--device cpu|cuda] [--llama NAME]

The interpreter needs PyTorch, and for --llama transformers.
"""

import concurrent.futures
import json
import os
import pathlib
import subprocess
import tempfile

from launching import launch_command, new_parser

FORWARD = """
import os, sys, torch, transformers
plan = {"tp_plan": "auto"} if os.environ["WORLD_SIZE"] != "1" else {}
load = transformers.AutoModelForCausalLM.from_pretrained
model = load(sys.argv[1], dtype=getattr(torch, sys.argv[2]), **plan)
model = model if plan else model.cuda()
torch.manual_seed(0)
for _ in range(2):
    with torch.no_grad():
        model(torch.randint(model.config.vocab_size, (1, 128)).to(model.device))
"""


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--llama", help="a checkpoint whose heads divide by 3")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"], help="the Llama's")
    arguments = parser.parse_args()
    launch = launch_command(arguments)

    def run(ranks: int, *words: object) -> None:
        command = [*launch, f"-n{ranks}", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True)

    def compare(counts: tuple[int, ...], *job: object) -> list[tuple[bool, float, int]]:
        """For each count: whether it agrees with one rank, the closest call, and diff's KiB."""
        results = []
        with tempfile.TemporaryDirectory() as folder:
            for ranks in (1, *counts):
                run(ranks, "--record", f"{folder}/{ranks}", *job)
            for ranks in counts:
                words = [
                    arguments.heddle,
                    "diff",
                    f"{folder}/{ranks}",
                    f"{folder}/1",
                    "-q",
                    "--json",
                    "-",
                ]
                with subprocess.Popen(words, stdout=subprocess.PIPE) as diff:
                    assert diff.stdout
                    report = json.load(diff.stdout)
                    peak = os.wait4(diff.pid, 0)[2].ru_maxrss
                results.append((report["verdict"] == "pass", report["closest_call"], peak))
                for finding in report["findings"]:
                    print(job, finding["summary"], finding["detail"])
        return results

    def summarise(name: str, results: list[tuple[bool, float, int]]) -> None:
        passes, calls, peaks = zip(*results, strict=True)
        print(
            f"{name}: {passes.count(False)} alarms in {len(passes)}, "
            f"closest call {max(calls):.2f}, diff's peak {max(peaks) >> 10} MiB",
            flush=True,
        )

    model = pathlib.Path(__file__).parents[1] / "examples/tensor_parallel.py"
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        deep = (model, "--layers=24", "--dtype=bfloat16")
        runs = pool.map(
            lambda seed: compare((2, 4), *deep, f"--seed={seed}"), range(arguments.seeds)
        )
        if results := [result for some in runs for result in some]:
            summarise("24 layers in bf16", results)
    if not arguments.llama:
        return
    with tempfile.TemporaryDirectory() as folder:
        script = pathlib.Path(folder, "forward.py")
        script.write_text(FORWARD)
        for dtype in arguments.dtypes:
            summarise(f"Llama in {dtype}", compare((3,), script, arguments.llama, dtype))


if __name__ == "__main__":
    main()
