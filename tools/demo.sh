#!/usr/bin/env bash
# Trains the example on a cluster of its own, which it then deletes. `muster` and a Python with PyTorch
# must be on the PATH.
set -euo pipefail

scratch=$(mktemp -d -t muster-demo.XXXXXX)
# The user's own cluster and current context stay as they are.
unset MUSTER_ADDR MUSTER_TOKEN
export MUSTER_DIR=$scratch/cluster XDG_CONFIG_HOME=$scratch/config

show() {
  printf '\n$ %s\n' "$*" >&2
  "$@"
}

clean_up() {
  local pids
  pids=$(muster up --json 2>/dev/null | sed -n 's/.*"pid": \([0-9]*\).*/\1/p') || true
  muster down 2>/dev/null
  rm -rf "$scratch"
  # Some containers' init takes a moment to reap what has exited.
  for pid in $pids; do timeout 3 tail --pid="$pid" --sleep-interval=0.1 -f /dev/null || break; done
}
trap clean_up EXIT

cpus=$(($(nproc) / 3))
cpus=$((cpus < 1 ? 1 : (cpus > 4 ? 4 : cpus)))
show muster up --nodes 3 --gpus 0
show muster nodes
show muster run --nodes 3 --cpus $cpus --name demo examples/fashion_mnist.py

accuracy=$(muster logs demo --rank 0 --grep '^accuracy=' | sed 's/.*accuracy=//')
percent=$(awk -v accuracy="$accuracy" 'BEGIN { printf "%.1f", 100 * accuracy }')
printf '\nTest accuracy: %s%%, from 60,000 images on 3 nodes.\n' "$percent"
if ((${percent%.*} < 85)); then
  echo "error: that is less than the 85% that this model reaches" >&2
  exit 1
fi
