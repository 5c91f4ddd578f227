#!/usr/bin/env bash
# Usage: boot_host.sh DIR IMAGE NAMESPACE CGROUP...
# Boots IMAGE with its changes in DIR. Its systemd sees the given cgroups as the roots, and so touches no other.
set -eu
if [[ $1 != --inside ]]; then
  for cgroup in "${@:4}"; do echo $$ >"$cgroup/cgroup.procs"; done
  exec unshare --cgroup --mount "$0" --inside "${@:1:3}"
fi
dir=$2
mounts=$(findmnt --raw --noheadings --submounts --output TARGET,FSTYPE,FS-OPTIONS /sys/fs/cgroup)
umount --recursive /sys/fs/cgroup
while read -r target type options; do
  mkdir -p "$target"
  if [[ $options == *name=* ]]; then options=none,$options; fi
  if [[ $type == tmpfs ]]; then options=mode=755; fi
  mount -t "$type" -o "$options" "$type" "$target"
done <<<"$mounts"
# Hosts of tests that run side by side have the same names.
mount --mkdir -t tmpfs tmpfs /run/systemd
mount -t overlay -o "lowerdir=$3,upperdir=$dir/upper,workdir=$dir/work" overlay "$dir/root"
exec systemd-nspawn --quiet --boot --directory "$dir/root" --machine "$(basename "$dir")" --register=no --keep-unit \
  --network-namespace-path "/run/netns/$4" --capability CAP_NET_ADMIN --console=passive --link-journal=no \
  --resolv-conf=off --timezone=off --bind-ro "$dir/../share:/share"
