"""Saves the logits of a Llama-family checkpoint, under transformers' own tensor-parallel plan."""

import os
import sys

import torch
from transformers import AutoModelForCausalLM

name, dtype, output = sys.argv[1:]
plan = {"tp_plan": "auto"} if int(os.environ.get("WORLD_SIZE", "1")) > 1 else {}
model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype), **plan)
if not plan and torch.cuda.is_available():
    model.cuda()
tokens = torch.randint(model.config.vocab_size, (2, 24), generator=torch.Generator().manual_seed(0))
with torch.no_grad():
    logits = model(tokens.to(model.device)).logits
if os.environ.get("RANK", "0") == "0":
    down = model.model.layers[0].mlp.down_proj.weight
    torch.save(
        {"logits": logits.cpu(), "inner": getattr(down, "_local_tensor", down).shape[1]}, output
    )
