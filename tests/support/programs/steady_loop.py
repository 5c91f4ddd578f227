"""A plain DDP loop of many short steps. Rank 0 overwrites model.pt in place, and all ranks resume from it."""

import os

import torch
import torch.distributed as dist
from steady import ARGS, RANK, make_network, make_samples, report_step, report_weights, slow_loss

dist.init_process_group("gloo")
network = make_network()
optimizer = torch.optim.Adam(network.parameters(), lr=1e-4)
done = 0
if os.path.exists("model.pt"):
    checkpoint = torch.load("model.pt")
    network.load_state_dict(checkpoint["state_dict"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    done = checkpoint["step"]
# Or DDP regroups the gradients after a process's first step, which changes how their sums are rounded.
model = torch.nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

for step in range(done + 1, ARGS.steps + 1):
    optimizer.zero_grad()
    slow_loss(model, *make_samples(8, seed=4 * step + RANK)).backward()
    optimizer.step()
    report_step(step)
    if RANK == 0 and step % ARGS.save_every == 0:
        checkpoint = {"state_dict": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(checkpoint, "model.pt")
report_weights(network)
dist.barrier()
dist.destroy_process_group()
