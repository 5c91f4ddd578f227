"""The trainer's CNN under PyTorch's DDP, with its data in memory as tensors."""

import gzip
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the group exists, which it would keep alive.
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")


def read(name: str, header: int) -> torch.Tensor:
    return torch.frombuffer(
        bytearray(gzip.decompress((DATA / name).read_bytes())), dtype=torch.uint8, offset=header
    )


def main() -> None:
    """With "tuned", it has the trainer's layout in memory and its order of pooling and ReLU."""
    count, batch, tuned = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "tuned"
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    layout = torch.channels_last if tuned else torch.contiguous_format
    images = (read("train-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[:count] / 127.5 - 1).to(
        memory_format=layout
    )
    labels = read("train-labels-idx1-ubyte.gz", 8)[:count].long()
    between = [nn.MaxPool2d(2), nn.ReLU()] if tuned else [nn.ReLU(), nn.MaxPool2d(2)]
    layers = nn.Sequential(
        nn.Conv2d(1, 20, 5),
        *between,
        nn.Conv2d(20, 50, 5),
        *between,
        nn.Flatten(),
        nn.Linear(800, 500),
        nn.ReLU(),
        nn.Linear(500, 10),
    )
    model = nn.parallel.DistributedDataParallel(
        layers.to(memory_format=layout), gradient_as_bucket_view=tuned
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, fused=tuned)
    for _ in range(3):
        start = time.perf_counter()
        for indices in torch.randperm(count, generator=torch.Generator().manual_seed(0)).split(batch * size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(images[indices[rank::size]]), labels[indices[rank::size]]
            ).backward()
            optimizer.step()
        if rank == 0:
            print(f"samples_per_second={count / (time.perf_counter() - start):.0f}")
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
