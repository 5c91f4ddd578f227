# shellcheck shell=bash disable=SC2016,SC2154
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH --array=1-7:2%1
mkdir alone && sleep 0.2 && rmdir alone
show ARRAY_TASK_ID ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP
echo "$SLURM_ARRAY_TASK_ID" >>order
exit "$((SLURM_ARRAY_TASK_ID % 7))"
SCRIPT
submit limited job.sh
ended "$limited"
submit named -W --array=3,12 -J pad -o '%x-%A_%3a.out' -e '%x-%A_%a.err' --wrap 'echo out; echo err >&2; exit $SLURM_ARRAY_TASK_ID'
echo "highest $?"

submit held --hold --array=0-5%2 --wrap 'echo ran'
rows() { squeue -h -j "$held" "$@" | sed "s/$held/ID/"; }
rows -o '%i %t %r'
scancel "${held}_1" "${held}_[4-5]"
rows -r -o '%i %K %T' | sort
scontrol release "$held"
ended "$held"
echo "done"
