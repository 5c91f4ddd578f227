# shellcheck shell=bash
# What the cases share. Their jobs have the exported functions too.
: >ids

# submit NAME OPTIONS... sets $NAME to the job's id, and returns sbatch's status.
submit() {
  local id status=0
  id=$(sbatch --parsable "${@:2}") || status=$?
  printf -v "$1" %s "$id"
  if [[ $id ]]; then echo "$id $1" >>ids; fi
  return $status
}

# await COMMAND...
await() {
  for _ in $(seq 1500); do
    if "$@"; then return; fi
    sleep 0.1
  done
  echo "never: $*"
  exit 1
}

queue_shows() { [[ $(squeue -h "${@:2}") == "$1" ]]; }
ended() { await queue_shows '' -j "$1"; }

# show NAME... prints those of Slurm's variables, on one line.
show() {
  local name line=
  for name in "$@"; do
    name=SLURM_$name
    line+="${name#SLURM_}=${!name-unset} "
  done
  echo "$line"
}
export -f show await
