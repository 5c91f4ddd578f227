"""FSDP with torch.distributed.checkpoint. Each rank writes its own shard into checkpoints/step-N."""

import shutil
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from resumable import ARGS, RANK, make_network, make_samples, report, slow_loss
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

CHECKPOINTS = Path("checkpoints")

dist.init_process_group("gloo")
model = fully_shard(make_network(), mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)


def current_state():
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state}


done = max((int(path.name.removeprefix("step-")) for path in CHECKPOINTS.glob("step-*")), default=0)
if done:
    state = current_state()
    dcp.load(state, checkpoint_id=CHECKPOINTS / f"step-{done}")
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
report("starts from step", done)

for step in range(done + 1, ARGS.steps + 1):
    optimizer.zero_grad()
    slow_loss(model, *make_samples(8, seed=2 * step + RANK)).backward()
    optimizer.step()
    state = current_state()
    report("begins checkpoint", step)
    dcp.save(state, checkpoint_id=CHECKPOINTS / f"step-{step}")
    if RANK == 0:
        shutil.rmtree(CHECKPOINTS / f"step-{step - 2}", ignore_errors=True)
    report("finished checkpoint", step)

weights = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
if RANK == 0:
    torch.save({"state_dict": weights}, "final.pt")
dist.barrier()
dist.destroy_process_group()
