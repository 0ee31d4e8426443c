"""The jobs of forecast_accuracy.py: forecast_job.py MODEL [FLAGS].

`decoder` is examples/train_decoder.py, with its flags. The other models are those of transformers.
Rank 0 prints the greatest peak of any rank, and its own time for a step.
"""

import argparse
import os
import pathlib
import runpy
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.optim.optimizer import register_optimizer_step_post_hook

STEPS = 6
EXAMPLE = pathlib.Path(__file__).parents[1] / "examples/train_decoder.py"


def sizes(layers: int, width: int, hidden: int, heads: int, **more: Any) -> dict[str, Any]:
    names = "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"
    return dict(zip(names, (layers, width, hidden, heads), strict=True)) | more


# The class, and where its configuration differs from the default.
MODELS = {
    "gpt2": ("GPT2LMHeadModel", {}),
    "gpt2-large": ("GPT2LMHeadModel", {"n_layer": 36, "n_embd": 1280, "n_head": 20}),
    "bert-large": ("BertForMaskedLM", sizes(24, 1024, 4096, 16)),
    "vit-large": ("ViTForImageClassification", sizes(24, 1024, 4096, 16, num_labels=1000)),
    "t5-base": (
        "T5ForConditionalGeneration",
        {
            "d_model": 768,
            "d_ff": 3072,
            "num_layers": 12,
            "num_heads": 12,
            "decoder_start_token_id": 0,
        },
    ),
    "pythia-1.4b": ("GPTNeoXForCausalLM", sizes(24, 2048, 8192, 16, vocab_size=50304)),
    "qwen3-0.6b": (
        "Qwen3ForCausalLM",
        sizes(28, 1024, 3072, 16, num_key_value_heads=8, tie_word_embeddings=True),
    ),
    "llama-1b": (
        "LlamaForCausalLM",
        sizes(
            16, 2048, 8192, 32, num_key_value_heads=8, vocab_size=128256, tie_word_embeddings=True
        ),
    ),
    "mistral-7b": ("MistralForCausalLM", {"sliding_window": None}),
}


def await_turn() -> None:
    """Jobs import their libraries at once, and then take the GPU one by one."""
    while not os.path.exists(os.environ.get("TURN_FILE", "/")):
        time.sleep(0.02)


def report_after_steps() -> None:
    ends: list[float] = []

    def after_step(*_given: Any) -> None:
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
        if len(ends) == STEPS:
            peak = torch.tensor(torch.cuda.max_memory_allocated(), device="cuda")
            dist.all_reduce(peak, dist.ReduceOp.MAX)
            seconds = statistics.median(b - a for a, b in zip(ends[2:], ends[3:], strict=False))
            if dist.get_rank() == 0:
                print("RESULT", peak.item(), seconds)

    register_optimizer_step_post_hook(after_step)


def train_public_model(name: str, words: list[str]) -> None:
    import transformers

    parser = argparse.ArgumentParser()
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seq", type=int, default=1024)
    parser.add_argument(
        "--precision", choices=["f32", "tf32", "autocast", "bf16"], default="autocast"
    )
    for flag in ("--fsdp", "--checkpoint", "--compile"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args(words)
    kind = getattr(transformers, MODELS[name][0])
    config = kind.config_class(**MODELS[name][1], use_cache=False)
    await_turn()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    torch.backends.cuda.matmul.allow_tf32 = options.precision == "tf32"
    torch.set_default_dtype(torch.bfloat16 if options.precision == "bf16" else torch.float32)
    with torch.device("cuda"):
        model = kind(config).train()
    torch.set_default_dtype(torch.float32)
    if options.checkpoint:
        model.gradient_checkpointing_enable()
    lists = [one for one in model.modules() if isinstance(one, torch.nn.ModuleList)]
    blocks = max(lists, key=len)
    for block in blocks if options.compile else ():
        block.compile()
    if options.fsdp:
        for unit in [*blocks, model]:
            fully_shard(unit, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    elif dist.get_world_size() > 1:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    for _ in range(STEPS):
        if name.startswith("vit"):
            given = torch.randn(options.batch, 3, 224, 224, device="cuda")
            labels = torch.randint(1000, (options.batch,), device="cuda")
        else:
            given = labels = torch.randint(
                config.vocab_size, (options.batch, options.seq), device="cuda"
            )
        with torch.autocast(
            "cuda", torch.bfloat16, options.precision == "autocast" and not options.fsdp
        ):
            loss = model(given, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


def main() -> None:
    name, *words = sys.argv[1:]
    report_after_steps()
    if name != "decoder":
        train_public_model(name, words)
        return
    example = runpy.run_path(str(EXAMPLE))
    await_turn()
    example["train"](example["parse"]([*words, "--steps", str(STEPS)]))


if __name__ == "__main__":
    main()
