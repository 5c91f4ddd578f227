# shellcheck shell=bash disable=SC2154
# The command lines of Nextflow, Open OnDemand, SkyPilot and dstack, as far as Slurm 22.05 has them without a
# database. tests/e2e/cluster/test_slurm_replays.py has the rest.
plain() { sed -E "s/\b$1\b/ID/; s/\b(main|default)\b/QUEUE/g"; }
queue=$(sinfo -h -o %R)

# Nextflow
printf '#!/bin/bash\n#SBATCH -J nf-task\n#SBATCH -o nf.log\n#SBATCH --no-requeue\n#SBATCH --signal B:USR2@30\n#SBATCH -c 2 -t 00:10:00 --mem 100M\nexec sleep 60 2>/dev/null\n' >.command.run
task=$(sbatch .command.run | sed -n 's/^Submitted batch job //p')
await queue_shows R -j "$task" -o %t
squeue --noheader -o '%i %t' -t all -p "$queue" -u root | grep "^$task " | plain "$task"
scancel "$task"
ended "$task"
squeue --noheader -o '%i %t' -t all -u root | grep "^$task " | plain "$task"
rm nf.log

# Open OnDemand
submit app -H --requeue -D "$PWD" -J app -o /dev/null -t 00:05:00 -n 2 -N 1 --mem=2G --export=NONE <<<$'#!/bin/sh\ntrue'
fields=Name,StateCompact,State,Reason,NumNodes,NumCPUs,MinMemory,TimeLimit,TimeUsed,TimeLeft,StartTime,Dependency,Feature
fields+=,MinTmpDisk,GroupName,GroupID,OverSubscribe,Sockets,Cores,Threads,Contiguous,UserID,UserName,WCKey,Licenses
fields+=,CoreSpec,SchedNodes,SCT,QOS,Reservation,Comment,ArrayTaskID,ReqNodes,ExcNodes,NodeList,WorkDir,Nice,tres-per-node
# Slurm 22.05 leaves the heading of the excluded nodes empty.
squeue --all --states=all --noconvert -j "$app" -O "${fields//,/:0|,}:0" | sed s/EXC_NODES//
sinfo -aho %F/%C
sinfo -ahNO gres:20,statelong | sed 's/,shard:16/         /'
scontrol show part -o | grep -o 'AllowAccounts=[^ ]*\|TotalNodes=[^ ]*\|MaxTime=[^ ]*'
scontrol release "$app"
ended "$app"

# SkyPilot
sinfo -h --Node -o $'%N\x1f%t\x1f%c\x1f%m' | tr '\037' '|'
scontrol show node=h0 | grep -o 'CPUAlloc=[^ ]*\|CPUTot=[^ ]*\|RealMemory=[^ ]*\|AllocMem=[^ ]*\| State=[^ ]*'
submit sky --partition="$queue" --job-name=sky --output=/dev/null --nodes=2 --wait-all-nodes=1 --no-requeue \
  --cpus-per-task=2 --mem=100 --gres=gpu:1 --time=10 --wrap='trap "exit 0" USR1; touch sky.up; sleep 60 & wait'
await test -e sky.up
squeue --me -h -o %i --states running --name sky | plain "$sky"
squeue -h --jobs "$sky" -o '%T %r %b'
srun --jobid="$sky" --overlap --label --unbuffered --nodes=2 --ntasks-per-node=1 echo in | sort
scancel --name sky --signal USR1 --full
ended "$sky"

# dstack
scontrol ping | sed 's/ at .* is / is /'
sinfo -h -o %P | plain none
scontrol show -o 'node=h[0-1]' | cut -d' ' -f1
submit run --job-name=run --output=run.out --no-requeue --partition="$queue" --nodes=1 --ntasks-per-node=1 \
  --cpus-per-task=2 --mem=100 --wait <<<$'#!/bin/sh\nsrun --cpus-per-task=2 printenv SLURM_CPUS_PER_TASK'
echo "done"
