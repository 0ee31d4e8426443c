"""One small model, trained as each framework's users would: frameworks.py NAME [WORD].

It prints the last step's loss, which does not depend on the number of ranks.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

BATCH, STEPS = 4, 3
TOKENS = torch.randint(32, (BATCH * STEPS, 8), generator=torch.Generator().manual_seed(0))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            nn.Embedding(32, 16), nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 32)
        )

    def forward(self, tokens):
        logits = self.layers(tokens[:, :-1]).flatten(0, 1).float()
        return {"loss": nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())}


def perhaps_hang():
    if "hang" in sys.argv and dist.get_rank() == 1:
        dist.barrier()  # planted


def with_accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(), Model()
    loader = DataLoader(TOKENS, BATCH // accelerator.num_processes)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.5), loader
    )
    for tokens in loader:
        accelerator.backward(model(tokens)["loss"])
        optimizer.step()
        optimizer.zero_grad()
        perhaps_hang()
    return model(TOKENS.to(accelerator.device))["loss"]


def with_trainer():
    from transformers import Trainer, TrainingArguments

    # Each step takes all the rows, so the sampler's order does not matter.
    rows = len(TOKENS) // int(os.environ["WORLD_SIZE"])
    micro_batches = 3 if "accumulate" in sys.argv else 1
    settings = TrainingArguments(
        "out",
        per_device_train_batch_size=rows // micro_batches,
        gradient_accumulation_steps=micro_batches,
        max_steps=STEPS,
        learning_rate=0.02,
        bf16=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    model = Model()
    Trainer(model, settings, train_dataset=[{"tokens": row} for row in TOKENS]).train()
    return model(TOKENS.to(settings.device))["loss"]


def with_lightning():
    import pytorch_lightning as lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, tokens):
            perhaps_hang()
            return self.model(tokens)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    trainer = lightning.Trainer(
        max_epochs=STEPS, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(module := Module(), DataLoader(TOKENS, len(TOKENS)))
    return module.model.to(trainer.strategy.root_device)(TOKENS.to(trainer.strategy.root_device))[
        "loss"
    ]


def with_megatron():
    from megatron.core import ModelParallelConfig, parallel_state, tensor_parallel

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    ranks = dist.get_world_size()
    parallel_state.initialize_model_parallel(ranks)
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    torch.manual_seed(0)
    config = ModelParallelConfig(tensor_model_parallel_size=ranks, use_cpu_initialization=True)
    common = {"config": config, "init_method": nn.init.xavier_normal_}
    embed = tensor_parallel.VocabParallelEmbedding(32, 16, **common)
    up = tensor_parallel.ColumnParallelLinear(16, 32, **common)
    down = tensor_parallel.RowParallelLinear(
        32, 16, bias=True, input_is_parallel=True, skip_bias_add=False, **common
    )
    head = tensor_parallel.ColumnParallelLinear(16, 32, **common)
    optimizer = torch.optim.SGD(nn.ModuleList([embed, up, down, head]).cuda().parameters(), 0.5)
    for tokens in TOKENS.cuda().split(BATCH):
        with tensor_parallel.get_cuda_rng_tracker().fork():
            logits, _ = head(down(up(embed(tokens[:, :-1]))[0].relu())[0])
        loss = tensor_parallel.vocab_parallel_cross_entropy(
            logits, tokens[:, 1:].contiguous()
        ).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        perhaps_hang()
    return loss


def with_megatron_gpt():
    """In bf16 with the distributed optimizer; tensor parallel if the word is `tp`."""
    from megatron.core import distributed, optimizer, parallel_state, tensor_parallel
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.transformer import TransformerConfig
    from megatron.core.transformer.module import Float16Module

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    split = dist.get_world_size() if "tp" in sys.argv else 1
    parallel_state.initialize_model_parallel(split)
    torch.manual_seed(0)
    tensor_parallel.model_parallel_cuda_manual_seed(1)
    types = {"bf16": True, "params_dtype": torch.bfloat16}
    sizes = {"num_layers": 2, "hidden_size": 32, "num_attention_heads": 4}
    config = TransformerConfig(tensor_model_parallel_size=split, **sizes, **types)
    model = GPTModel(config, gpt_layer_specs.get_gpt_layer_local_spec(), 32, 8).cuda()
    sharded = {"use_distributed_optimizer": True}
    buckets = distributed.DistributedDataParallelConfig(grad_reduce_in_fp32=True, **sharded)
    model = distributed.DistributedDataParallel(config, buckets, Float16Module(config, model))
    model.broadcast_params()
    adam = optimizer.get_megatron_optimizer(
        optimizer.OptimizerConfig(lr=1e-3, **sharded, **types), [model]
    )
    shares = dist.get_world_size() // split
    for batch in TOKENS.cuda().split(BATCH):
        tokens = batch.chunk(shares)[parallel_state.get_data_parallel_rank()]
        positions = torch.arange(8, device="cuda").expand_as(tokens)
        mask = torch.ones(len(tokens), 1, 8, 8, dtype=torch.bool, device="cuda").triu(1)
        model.zero_grad_buffer()
        adam.zero_grad()
        loss = model(tokens, positions, mask, labels=tokens.roll(-1, 1)).mean()
        loss.backward()
        distributed.finalize_model_grads([model])
        adam.step()
    return loss


def with_deepspeed():
    """ZeRO-3, or ZeRO-2 if the word is `zero2`."""
    import deepspeed

    settings = {
        "train_batch_size": BATCH,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.02, "torch_adam": True}},
        "zero_optimization": {"stage": 2 if "zero2" in sys.argv else 3},
        "gradient_clipping": 0.1,
    }
    model = Model()
    engine = deepspeed.initialize(model=model, config=settings)[0]
    for batch in TOKENS.to(engine.device).split(BATCH):
        engine.backward(engine(batch.chunk(dist.get_world_size())[dist.get_rank()])["loss"])
        engine.step()
    with torch.no_grad():
        return engine(TOKENS.to(engine.device))["loss"]


if __name__ == "__main__":
    loss = globals()[f"with_{sys.argv[1]}"]()
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    print(f"\nLOSS {loss.item()} {loss.device.type} {ranks}", flush=True)
