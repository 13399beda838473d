"""`python train.py FOLDER` fine-tunes distilgpt2 on Python's own manual, and saves it as bfloat16 every 50 steps."""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, TOKENS = "distilbert/distilgpt2", 64

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(NAME).train()
text = torch.tensor(AutoTokenizer.from_pretrained(NAME)(" ".join(" ".join(topics.values()).split()))["input_ids"])
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
for step in range(1, 501):
    batch = text[torch.randint(len(text) - TOKENS, ()) :][None, :TOKENS]
    model(batch, labels=batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 50 == 0:
        (folder := Path(sys.argv[1], f"checkpoint-{step}")).mkdir(parents=True)
        save_file(
            {name: each.detach().bfloat16() for name, each in model.named_parameters()}, folder / "model.safetensors"
        )
torch.save(optimizer.state_dict(), Path(sys.argv[1], "optimizer.pt"))
