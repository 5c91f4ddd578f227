"""What the steady_*.py trainings have in common. Their steps mostly sleep, as when waiting for a GPU."""

import argparse
import hashlib
import os
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--pause", type=float, default=0.2, help="the seconds that a step sleeps")
parser.add_argument("--save-every", type=int, default=25, metavar="STEPS")
ARGS = parser.parse_args()
RANK = int(os.environ["RANK"])
FEATURES = 16


def report_step(step):
    print(f"rank {RANK} with pid {os.getpid()} ends step {step} at {time.time():.4f}\n", end="", flush=True)


def report_weights(network):
    weights = torch.nn.utils.parameters_to_vector(network.parameters()).detach()
    print(f"the weights are {hashlib.sha256(weights.numpy().tobytes()).hexdigest()}\n", end="", flush=True)


def make_network():
    torch.manual_seed(0)
    width = 256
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
