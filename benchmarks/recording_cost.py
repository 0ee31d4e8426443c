"""What recording costs a training step, and how long `heddle diff` takes over many tensors.

Usage: python3 benchmarks/recording_cost.py [--device cuda] [--layers 16] [--tokens 2048]
       python3 benchmarks/recording_cost.py --dumps

The model has the sizes of Llama 3.2 1B, and random weights. It needs transformers, and the package
on PYTHONPATH. The jobs run without `heddle launch`, as they would on a cluster.
"""

import json
import os
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import safetensors.numpy
from launching import new_parser

TRAIN = """
import json, sys, time, torch, transformers, heddle
device, (layers, width, tokens, steps) = sys.argv[1], map(int, sys.argv[2:])
config = transformers.LlamaConfig(
    vocab_size=128256 * width // 2048, hidden_size=width, intermediate_size=4 * width,
    num_hidden_layers=layers, num_attention_heads=32, num_key_value_heads=8,
    tie_word_embeddings=True, use_cache=False)
with torch.device(device):
    model = transformers.LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
ends = [time.perf_counter()]
for _ in range(steps):
    batch = torch.randint(config.vocab_size, (max(tokens // 2048, 1), min(tokens, 2048))).to(device)
    with torch.autocast(device, torch.bfloat16, device == "cuda"):
        loss = model(batch, labels=batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
    ends.append(time.perf_counter())
print(json.dumps([[end - start for start, end in zip(ends, ends[1:])], time.time()]))
"""


def train(job: list[str], **settings: object) -> tuple[list[float], float]:
    """The seconds of each step, and those from the last step to the end of the process."""
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    run = subprocess.run(job, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    seconds, end = json.loads(run.stdout.splitlines()[-1])
    return seconds, time.time() - end


def time_steps(job: list[str], whole_steps: int, all_steps: int) -> None:
    # The early steps share the host with the thread that writes the starting weights.
    first, later = slice(1, whole_steps), slice(all_steps // 2, None)
    seconds, ending = train([*job, str(all_steps)])
    plain = statistics.median(seconds[later])
    print(f"plain: first step {seconds[0]:.3f} s, then {plain:.3f} s; {ending:.1f} s to end")
    kinds = [("summarised", 0, later), ("recorded", whole_steps, first)]
    for name, count, steps in kinds[: 2 if whole_steps else 1]:
        with tempfile.TemporaryDirectory() as folder:
            seconds, ending = train(
                [*job, str(count or all_steps)],
                HEDDLE_RECORD=folder,
                HEDDLE_RECORD_STEPS=count,
                HEDDLE_RECORD_GIB=1000,
            )
            size = sum(file.stat().st_size for file in pathlib.Path(folder).iterdir())
        usual = statistics.median(seconds[steps])
        print(
            f"{name}: first step {seconds[0]:.3f} s, then {usual:.3f} s ({usual / plain:.2f} x);",
            f"{ending:.1f} s to end; {size / 1e9:.1f} GB",
            flush=True,
        )


def time_diff(heddle: str, name: str, path: pathlib.Path) -> None:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([heddle, "diff", path, path], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{name}: {seconds:.2f} CPU seconds", flush=True)


def time_dumps(heddle: str) -> None:
    values = np.random.default_rng(0).standard_normal((100_000, 4, 8), np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        file, folder = pathlib.Path(scratch, "all.safetensors"), pathlib.Path(scratch, "each")
        tensors = {f"layers.{index}.weight": one for index, one in enumerate(values[:20_000])}
        safetensors.numpy.save_file(tensors, file)
        time_diff(heddle, "20,000 tensors in a file", file)
        folder.mkdir()
        for index, one in enumerate(values):
            np.save(folder / f"{index}.npy", one)
        time_diff(heddle, "100,000 files in a folder", folder)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--layers", default="16")
    parser.add_argument("--width", default="2048")
    parser.add_argument("--tokens", default="2048", help="in a step")
    parser.add_argument("--whole-steps", type=int, default=3, help="0, or 2 and more")
    parser.add_argument("--steps", type=int, default=40, help="of the plain and summarised runs")
    parser.add_argument("--dumps", action="store_true")
    options = parser.parse_args()
    if options.dumps:
        time_dumps(options.heddle)
    else:
        sizes = [options.layers, options.width, options.tokens]
        job = [sys.executable, "-c", TRAIN, options.device, *sizes]
        time_steps(job, options.whole_steps, options.steps)


if __name__ == "__main__":
    main()
