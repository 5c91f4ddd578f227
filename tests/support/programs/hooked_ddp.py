"""Trains on shards of fixed batches, through reducers if the job has any, and saves the weights."""

import os
import sys

import muster
import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the group exists, which it would keep alive.

dist.init_process_group("gloo")
torch.manual_seed(0)
layers = torch.nn.Sequential(torch.nn.Linear(50, 999), torch.nn.Tanh(), torch.nn.Linear(999, 7))
model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.01)
print("hooked", muster.use_reducers(model, dtype=getattr(torch, sys.argv[2])))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(20, 24, 50):
    shard = batch.chunk(dist.get_world_size())[dist.get_rank()]
    optimizer.zero_grad()
    (model(shard) - shard[:, :7]).square().mean().backward()
    optimizer.step()
if dist.get_rank() == 0:
    os.makedirs(sys.argv[1])
    torch.save(layers.state_dict(), f"{sys.argv[1]}/model.pt")
del model
dist.destroy_process_group()
