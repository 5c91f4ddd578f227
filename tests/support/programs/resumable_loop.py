"""A plain DDP loop. Rank 0 overwrites model.pt in place, and all ranks resume from that file."""

import os

import torch
import torch.distributed as dist
from resumable import ARGS, RANK, make_network, make_samples, report, slow_loss

dist.init_process_group("gloo")
network = make_network()
optimizer = torch.optim.Adam(network.parameters(), lr=1e-4)
done = 0
if os.path.exists("model.pt"):
    checkpoint = torch.load("model.pt")
    network.load_state_dict(checkpoint["state_dict"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    done = checkpoint["step"]
model = torch.nn.parallel.DistributedDataParallel(network)
report("starts from step", done)

for step in range(done + 1, ARGS.steps + 1):
    optimizer.zero_grad()
    slow_loss(model, *make_samples(8, seed=2 * step + RANK)).backward()
    optimizer.step()
    report("begins checkpoint", step)
    if RANK == 0:
        checkpoint = {"state_dict": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        torch.save(checkpoint, "model.pt")
    report("finished checkpoint", step)
dist.barrier()
dist.destroy_process_group()
