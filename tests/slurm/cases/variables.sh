# shellcheck shell=bash disable=SC2016,SC2154
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH --job-name="two words" # it's a comment
#SBATCH --time 1:30
##SBATCH --nodes=3
show JOB_NAME JOB_NODELIST NODELIST JOB_NUM_NODES NNODES TASKS_PER_NODE JOB_CPUS_PER_NODE CPUS_ON_NODE SUBMIT_DIR
show NTASKS NPROCS NTASKS_PER_NODE CPUS_PER_TASK MEM_PER_NODE GPUS GPUS_PER_NODE GPUS_PER_TASK GPUS_ON_NODE
show PROCID LOCALID NODEID GTIDS JOB_USER JOB_ACCOUNT RESTART_COUNT ARRAY_TASK_ID STEP_ID OPEN_MODE
echo "$SLURMD_NODENAME $PWD $* ${RANK-no rank} ${MASTER_ADDR-no master} $MINE"
[[ $SLURM_JOB_ID == "$SLURM_JOBID" && $SLURM_TASK_PID == "$$" ]] || echo "other ids"
squeue -h -j "$SLURM_JOB_ID" -o '%j|%u|%t|%T|%l|%D|%C|%N|%R|%.8j|%3u|'
srun -l bash -c 'show PROCID LOCALID NODEID GTIDS NTASKS NNODES STEP_ID STEP_NODELIST STEP_NUM_NODES \
  STEP_NUM_TASKS STEP_TASKS_PER_NODE JOB_NUM_NODES JOB_NODELIST; echo "$SLURMD_NODENAME $MINE $((SLURM_TASK_PID - $$))"' | sort
srun -N1 -n1 bash -c 'show NTASKS NNODES STEP_ID STEP_NODELIST JOB_NODELIST'
SCRIPT
export MINE=inherited
submit plain -W -w h0 job.sh an --argument
submit spread -W -w 'h[0-1]' -N2 --ntasks-per-node=2 -c2 --mem=1G -A lab job.sh
submit gpus -W -N3 --gpus-per-node=2 --export=ALL,MINE=given --open-mode=append job.sh
submit per_task -W -w h1 -n2 --gpus-per-task=1 job.sh
SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=1-2 submit environment -W -w h2 --gres=gpu job.sh
submit none -W -w h0 --export=NONE --wrap 'echo "${MINE-dropped} $SLURM_JOB_NAME $SLURM_EXPORT_ENV"'
echo "done"
