#!/bin/bash
#SBATCH --job-name=fashion --nodes=2 --ntasks-per-node=1 --cpus-per-task=1 --time=10
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR=$head MASTER_PORT=$((10000 + SLURM_JOB_ID % 10000))
srun bash -c 'exec torchrun --nnodes="$SLURM_NNODES" --node-rank="$SLURM_NODEID" --master-addr="$MASTER_ADDR" \
  --master-port="$MASTER_PORT" "$@"' - "$@"
