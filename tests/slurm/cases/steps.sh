# shellcheck shell=bash disable=SC2016,SC2154
cat >job.sh <<'SCRIPT'
#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=2 -w h[0-1]
exec 2>/dev/null
echo "four at once"
for i in 1 2 3 4; do
  srun -N1 -n1 --exact bash -c "touch at-$i; await test -e at-1 -a -e at-2 -a -e at-3 -a -e at-4; echo \$SLURMD_NODENAME" &
done | sort
echo "a whole node each, so the third waits"
for i in 1 2 3; do srun -N1 -n1 bash -c 'mkdir $SLURMD_NODENAME && sleep 1 && rmdir $SLURMD_NODENAME && echo alone' & done
wait
srun --overlap -n4 bash -c 'touch up; await test -e down' &
await test -e up
srun --overlap -N1 -n1 -w h1 bash -c 'echo "beside it on $SLURMD_NODENAME"; touch down'
wait
echo "layouts"
for options in -n1 -n2 -n3 '-N1 -n2' '-m cyclic' '-x h0 -N1 -n1' '-r 1 -N1 -n1' '--ntasks-per-node=1 -n2' '-n2 -c2'; do
  echo "$options:" $(srun $options bash -c 'echo $SLURM_PROCID@$SLURMD_NODENAME' | sort)
done
echo "exit codes"
srun bash -c 'exit $SLURM_PROCID'; echo $?
srun -n1 -N1 bash -c 'kill -9 $$'; echo $?
srun bash -c '((SLURM_PROCID == 0)) && kill $$; exit 5'; echo $?
srun -K bash -c '((SLURM_PROCID == 1)) && exit 3; exec sleep 100'; echo $?
srun -N3 true; echo $?
srun -N1 -n1 -w h2 true; echo $?
srun -n9 true; echo $?
srun --no-such-option true; echo $?
echo "streams"
echo input | srun -n2 cat
srun -n1 -N1 sh -c 'echo out; echo err >&2; printf unfinished' 2>stderr; echo
srun -n2 -o 'task%t-node%n.txt' -e 'errors%2t.txt' sh -c 'echo out; echo err >&2'
mkdir sub && cd sub && export LATER=set && srun -n2 sh -c 'echo "$PWD $LATER"'
exit 7
SCRIPT
submit job --wait job.sh
echo "exit $?"
srun -w h0,h1 -n2 -l bash -c 'show NTASKS JOB_NUM_NODES JOB_NAME' | sort
srun sh -c 'exit 4'; echo "srun $?"
salloc -w h1,h2 -N2 bash -c 'show NNODES JOB_NODELIST; srun printenv SLURMD_NODENAME | sort; exit 6'; echo "salloc $?"
submit killed --wait --wrap 'kill -9 $$'; echo "killed $?"
echo "done"
