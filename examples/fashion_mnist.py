"""Trains a small CNN on Fashion-MNIST with DistributedDataParallel: over NCCL with GPUs, Gloo without.

    muster run --nodes 3 examples/fashion_mnist.py
    muster run --nodes 2 --gpus 8 --procs gpu examples/fashion_mnist.py
    muster run --nodes 2 --gpus 8 -- torchrun examples/fashion_mnist.py

It saves a checkpoint every 100 steps, and a restarted job goes on from there.
Fashion-MNIST is by Zalando Research, under the MIT licence.
"""

import argparse
import gzip
import hashlib
import os
import struct
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

# Imported later, by DDP, this would keep the process group alive, and gloo's threads could abort the exit.
import torch.distributed.nn
from torch import nn

DEBIAN_DATA = Path("/usr/share/datasets/fashion-mnist")
MIRROR = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
MEAN, DEVIATION = 0.286, 0.353


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64, help="per process")
    parser.add_argument("--lr", type=float, default=0.005, help="the highest learning rate")
    parser.add_argument("--limit", type=int, help="train and test on only this many images")
    parser.add_argument(
        "--data", type=Path, help="default: Debian's dataset-fashion-mnist, else the node's cache"
    )
    parser.add_argument("--mirror", default=MIRROR, help="where to download the files that --data lacks")
    args = parser.parse_args()
    if args.data is None:
        cache = Path(os.environ.get("MUSTER_CACHE_DIR") or Path.home() / ".cache")
        args.data = DEBIAN_DATA if DEBIAN_DATA.is_dir() else cache / "fashion-mnist"
    return args


def say(line: str) -> None:
    """In one write: torchrun's workers share their output, and print would let their lines run together."""
    print(line + "\n", end="", flush=True)


def download(url: str, path: Path) -> None:
    """Several processes may do this at once, so the file appears whole or not at all."""
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
        gzip.decompress(content)
    except (OSError, EOFError) as error:
        sys.exit(f"cannot download {url}: {error}; install dataset-fashion-mnist, or pass --data")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)


def read_idx(args: argparse.Namespace, name: str) -> torch.Tensor:
    path = args.data / name
    if not path.exists():
        download(f"{args.mirror}/{name}", path)
    content = bytearray(gzip.decompress(path.read_bytes()))
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)[: args.limit]


def load(args: argparse.Namespace, part: str, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    images = read_idx(args, f"{part}-images-idx3-ubyte.gz").to(device)
    labels = read_idx(args, f"{part}-labels-idx1-ubyte.gz").to(device)
    return (images.unsqueeze(1) / 255 - MEAN) / DEVIATION, labels.long()


def make_model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 5 * 5, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def join_gang() -> torch.device:
    """RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT say where the others are."""
    if "RANK" not in os.environ:
        sys.exit("RANK is not set: use `muster run`, and with several GPUs add --procs gpu or use torchrun")
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def checkpoint_path() -> Path | None:
    """Only rank 0 has one, so the others need not share its file system."""
    directory = os.environ.get("MUSTER_CHECKPOINT_DIR")
    return Path(directory) / "checkpoint.pt" if directory and dist.get_rank() == 0 else None


def save(parts: list[Any], steps_done: int) -> None:
    if path := checkpoint_path():
        torch.save([steps_done, *(part.state_dict() for part in parts)], path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def resume(parts: list[Any]) -> int:
    """Returns how many steps are done."""
    path = checkpoint_path()
    message = [torch.load(path, map_location="cpu") if path and path.exists() else None]
    dist.broadcast_object_list(message)
    if message[0] is None:
        return 0
    steps_done, *states = message[0]
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    say(f"resuming after step {steps_done}")
    return int(steps_done)


def train(args: argparse.Namespace, model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    rank, world = dist.get_rank(), dist.get_world_size()
    # All ranks must take the same number of steps, or some would wait for ever.
    share = len(labels) // world
    steps = -(-share // args.batch_size)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.lr, total_steps=args.epochs * steps)
    say(f"rank {rank} of {world} trains on {share} of {len(labels)} images over {dist.get_backend()}")
    parts = [model, optimizer, schedule]
    steps_done = resume(parts)
    for epoch in range(1, args.epochs + 1):
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(epoch))
        for step, batch in enumerate(order[rank::world][:share].split(args.batch_size), 1):
            if (epoch - 1) * steps + step <= steps_done:
                continue
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            if step % 100 == 0 or step == steps:
                save(parts, (epoch - 1) * steps + step)
                say(f"epoch {epoch}/{args.epochs} step {step}/{steps} loss={loss.item():.4f}")


def evaluate(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    correct = torch.zeros((), device=labels.device)
    with torch.no_grad():
        for batch in torch.arange(len(labels))[dist.get_rank() :: dist.get_world_size()].split(1000):
            correct += (model(images[batch]).argmax(1) == labels[batch]).sum()
    dist.all_reduce(correct)
    return float(correct) / len(labels)


def main() -> None:
    args = parse_args()
    device = join_gang()
    # Each rank starts differently, so equal weights at the end show that they really worked together.
    torch.manual_seed(dist.get_rank())
    model = make_model().to(device)
    train(args, nn.parallel.DistributedDataParallel(model), *load(args, "train", device))
    accuracy = evaluate(model, *load(args, "t10k", device))
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
    say(f"weights sha256:{hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")
    if dist.get_rank() == 0:
        if output := os.environ.get("MUSTER_OUTPUT_DIR"):
            torch.save(model.state_dict(), Path(output) / "model.pt")
        say(f"accuracy={accuracy:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
