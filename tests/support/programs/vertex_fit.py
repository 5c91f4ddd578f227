"""Fits a line on all processes' shards, and saves it where Vertex AI says."""

import os

import muster
import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the group exists, which it would keep alive.

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
hooked = muster.use_reducers(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
# Alone, each would find its own slope: 2, 3 or 4.
x = torch.linspace(-1, 1, 64)[:, None]
for _ in range(100):
    optimizer.zero_grad()
    (model(x) - (2 + dist.get_rank()) * x).square().mean().backward()
    optimizer.step()
if dist.get_rank() == 0:
    with open(os.environ["AIP_MODEL_DIR"] + "slope", "w") as file:
        file.write(f"{model.module.weight.item():.2f} {hooked}")
del model
dist.destroy_process_group()
