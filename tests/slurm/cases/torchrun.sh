# shellcheck shell=bash disable=SC2016,SC2154
cat >train.py <<'SCRIPT'
import os
print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"], "in group", os.environ["GROUP_RANK"], flush=True)
SCRIPT
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=1 --nodelist=h[0-1]
#SBATCH -o ranks-%j.out -e /dev/null
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
echo "head $head"
# Slurm's nodes here are all one host.
getent hosts "$head" >/dev/null || head=127.0.0.1
srun bash -c "$PYTHON -m torch.distributed.run --nnodes=$SLURM_NNODES --nproc-per-node=1 --node-rank=\$SLURM_NODEID \
  --master-addr=$head --master-port=29511 train.py" | sort
SCRIPT
submit job --wait job.sh
echo "exit $?"
scontrol show hostnames 'r[0-1]b[08-10],x,x'
scontrol show hostlist n1,n2,n3,n7,gpu09,gpu10,login
scontrol show hostlistsorted n10,n2,n1,n2
echo "done"
