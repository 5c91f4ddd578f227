"""A small network on Fashion-MNIST that goes on from its last checkpoint, for population.yaml."""

import argparse
from pathlib import Path

import torch
from torch import nn
from tuned_mlp import BATCH, TRAINING, VALIDATION, read

CHECKPOINT = Path("mlp.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--momentum", type=float, default=0.9)
    parser.add_argument("--decay", type=float, default=0)
    parser.add_argument("--epochs", type=int, default=10, help="in all, with those of the checkpoint")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    images = read(args.data / "train-images-idx3-ubyte.gz", 16, 28 * 28) / 255
    labels = read(args.data / "train-labels-idx1-ubyte.gz", 8, 1).flatten().long()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model = nn.Sequential(nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    done = 0
    if CHECKPOINT.exists():
        weights, done = torch.load(CHECKPOINT)
        model.load_state_dict(weights)
    # The optimizer's saved state would bring the last trial's settings back.
    optimizer = torch.optim.SGD(model.parameters(), args.lr, args.momentum, weight_decay=args.decay)
    for epoch in range(done + 1, args.epochs + 1):
        torch.manual_seed(epoch)
        for batch in torch.randperm(TRAINING).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            right = (model(images[TRAINING:]).argmax(1) == labels[TRAINING:]).float()
        accuracy, held_out = (half.mean() for half in right.split(VALIDATION // 2))
        print(f"epoch={epoch} accuracy={accuracy:.4f} held_out={held_out:.4f}")
    torch.save((model.state_dict(), args.epochs), CHECKPOINT)


if __name__ == "__main__":
    main()
