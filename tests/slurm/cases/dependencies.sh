# shellcheck shell=bash disable=SC2016,SC2154
say() { submit "$1" -o /dev/null "${@:2}" --wrap "echo $1 >>ran"; }
submit good -o /dev/null --hold --wrap 'until [ -e go ]; do sleep 0.1; done'
submit bad -o /dev/null --hold --wrap 'exit 1'
say after -d "after:$good"
say any -d "afterany:$good:$bad"
say ok -d "afterok:$good"
say notok -d "afternotok:$bad"
say either -d "afterok:$bad?afterok:$good"
say never -d "afterok:$good,afterok:$bad"
say killed -d "afternotok:$good" --kill-on-invalid-dep=yes
say later --begin=now+1hour
await queue_shows Dependency -j "$ok" -o %r
squeue -h -j "$good,$later" -o %r | sort
scontrol release "$good,$bad"
ended "$after"
ended "$notok"
sort ran
touch go
for job in "$any" "$ok" "$either" "$killed"; do ended "$job"; done
await queue_shows 'PD DependencyNeverSatisfied' -j "$never" -o '%t %r'
scancel "$never" "$later"
squeue -h -t all -j "$good,$bad,$killed,$never" -o %T | sort
sort -o ran ran

submit first -o /dev/null --array=0-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 1))'
submit second -o /dev/null --array=0-2 -d "aftercorr:$first" --wrap 'touch follows$SLURM_ARRAY_TASK_ID'
await test -e follows0 -a -e follows2
await queue_shows 1 -r -j "$second" -o %K
scancel "$second"

for turn in 1 2 3; do submit last -o /dev/null -J one -d singleton --wrap "sleep 0.3; echo $turn >>turns"; done
ended "$last"
echo "done"
