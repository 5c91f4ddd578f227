# shellcheck shell=bash disable=SC2154
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH -J head -N1 -c2 --mem=100 -t 5 -o het.out
#SBATCH hetjob
#SBATCH -J pool -N2 -n3 --gres=gpu:1
show HET_SIZE JOB_NUM_NODES JOB_NAME
for group in 0 1; do
  show {JOB_NAME,JOB_NUM_NODES,NTASKS,TASKS_PER_NODE,JOB_CPUS_PER_NODE,CPUS_PER_TASK,MEM_PER_NODE}_HET_GROUP_$group
done
echo $((SLURM_JOB_ID_HET_GROUP_1 - SLURM_JOB_ID)) "$(scontrol show hostnames="$SLURM_JOB_NODELIST_HET_GROUP_1" | wc -l)"
look='show PROCID LOCALID NODEID NTASKS NNODES JOB_NUM_NODES JOB_NAME STEP_ID STEP_TASKS_PER_NODE'
srun bash -c "$look"
srun --het-group=1 bash -c "$look" | sort
# Slurm 22.05 gives every task the last component's name, and Muster gives each that of its own.
srun --het-group=0,1 bash -c "${look/JOB_NAME /}" | sort
srun -l echo one : -n2 echo two | sort
srun -l -n1 : -n3 echo same | sort
srun -o first.out echo first : -N1 -n1 -o second.out echo second
srun true : sh -c 'exit 4' 2>/dev/null
echo $?
squeue -h -j "$SLURM_JOB_ID" -o '%i %j %D %C %m %l' | sed "s/^$SLURM_JOB_ID/ID/" | sort
squeue -h -j "$SLURM_JOB_ID_HET_GROUP_1" -O HetJobOffset
SCRIPT
submit het --wait job.sh
salloc -Q -N1 : -N2 srun -l --het-group=0-1 echo allocated | sort
srun -Q -l -N1 echo one : -N1 -n2 echo two | sort
echo "done"
