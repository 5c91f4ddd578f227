"""Fits a line on all processes' shards."""

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(1, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.3))
# Alone, each would find its own slope: 2 or 4.
x = torch.linspace(-1, 1, 64)[:, None]
for _ in range(100):
    optimizer.zero_grad()
    accelerator.backward((model(x) - (2 + 2 * accelerator.process_index) * x).square().mean())
    optimizer.step()
print(f"world={accelerator.num_processes} slope={accelerator.unwrap_model(model).weight.item():.2f}")
accelerator.end_training()
