#!/bin/sh
# Finds the first pool in CLUSTER_SPEC, and lets torchrun's rendezvous do the rest.
set -e
primary=$(python3 -c 'import json, os; print(json.loads(os.environ["CLUSTER_SPEC"])["cluster"]["workerpool0"][0])')
exec python3 -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint "$primary" --nnodes "$1" "$2"
