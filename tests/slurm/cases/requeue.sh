# shellcheck shell=bash disable=SC2016,SC2154
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH --time=2 --signal=B:USR1@115 --open-mode=append --requeue
trap 'echo "saving"; scontrol requeue "$SLURM_JOB_ID"; exit 99' USR1
show RESTART_COUNT
[[ $SLURM_JOB_ID == "$(cat id 2>/dev/null)" ]] && rm id && exit 0
echo "$SLURM_JOB_ID" >id
srun sleep 100 2>/dev/null &
wait
SCRIPT
submit job -e /dev/null job.sh
ended "$job"
squeue -h -t all -j "$job" -o %T
scontrol show job "$job" | grep -o 'Restarts=[0-9]*\|ExitCode=[0-9:]*'

cat >signals.sh <<'SCRIPT'
#!/bin/bash
trap 'echo script >>heard' USR1
srun bash -c 'trap "echo task >>heard" USR1; touch ready; until [ -e stop ]; do sleep 0.1; done' &
until wait; do :; done
SCRIPT
submit signals -o /dev/null signals.sh
await test -e ready
has_heard() { [[ $(xargs <heard) == "$1" ]]; }
scancel --signal=USR1 "$signals"
await has_heard task
scancel "$signals" --batch --signal USR1
await has_heard 'task script'
touch stop
ended "$signals"
submit final --no-requeue -o /dev/null --wrap 'scontrol requeue $SLURM_JOB_ID; echo $? >refused'
ended "$final"
echo "done"
