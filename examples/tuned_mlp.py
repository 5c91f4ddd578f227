"""A small network on Fashion-MNIST that prints its accuracy after each epoch, for tune.yaml.

Fashion-MNIST is by Zalando Research, under the MIT licence. Debian has it as dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import torch
from torch import nn

TRAINING, VALIDATION, BATCH = 20000, 5000, 128


def read(path: Path, header: int, size: int) -> torch.Tensor:
    with gzip.open(path) as file:
        content = bytearray(file.read(header + size * (TRAINING + VALIDATION)))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header).view(-1, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--optimizer", choices=["SGD", "Adam"], default="SGD")
    parser.add_argument("--epochs", type=int, default=27)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    images = read(args.data / "train-images-idx3-ubyte.gz", 16, 28 * 28) / 255
    labels = read(args.data / "train-labels-idx1-ubyte.gz", 8, 1).flatten().long()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = nn.Sequential(nn.Linear(28 * 28, args.width), nn.ReLU(), nn.Linear(args.width, 10))
    optimizer = getattr(torch.optim, args.optimizer)(model.parameters(), lr=args.lr)
    for epoch in range(1, args.epochs + 1):
        for batch in torch.randperm(TRAINING).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (model(images[TRAINING:]).argmax(1) == labels[TRAINING:]).float().mean()
        print(f"epoch={epoch} accuracy={accuracy:.4f}")


if __name__ == "__main__":
    main()
