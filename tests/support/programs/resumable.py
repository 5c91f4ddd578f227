"""What the resumable_*.py trainings have in common: their arguments, model, data and progress lines."""

import argparse
import os
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=5, help="each is followed by a checkpoint")
parser.add_argument("--pause", type=float, default=4, help="the seconds that a step takes")
ARGS = parser.parse_args()
RANK = int(os.environ["RANK"])
FEATURES = 16


def report(event, step):
    """Prints the line in one write, so that the lines of two ranks cannot mix in one file."""
    print(f"rank {RANK} {event} {step} (pid {os.getpid()}, time {time.time():.4f})\n", end="", flush=True)


def make_network():
    """With Adam's state it takes 7 MB, so that writing it lasts long enough to be interrupted."""
    torch.manual_seed(0)
    width = 768
    return torch.nn.Sequential(
        torch.nn.Linear(FEATURES, width),
        torch.nn.Tanh(),
        torch.nn.Linear(width, width),
        torch.nn.Tanh(),
        torch.nn.Linear(width, 1),
    )


def make_samples(count, seed):
    inputs = torch.randn(count, FEATURES, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs.sum(dim=1, keepdim=True)


def slow_loss(network, inputs, targets):
    time.sleep(ARGS.pause)
    return torch.nn.functional.mse_loss(network(inputs), targets)
