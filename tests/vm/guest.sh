#!/bin/sh
# The first process of a machine with cgroups v2 alone. It prints lines "FACT name value" for the test.
export PATH=/muster:/usr/sbin:/usr/bin:/bin LD_LIBRARY_PATH=/muster STAND_IN_GPUS=/gpus HOME=/root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t cgroup2 cgroup2 /sys/fs/cgroup
insmod /overlay.ko
hostname guest
ip link set lo up
mknod -m 666 /dev/nvidia0 c 195 100
mknod -m 666 /dev/nvidia1 c 195 101

fact() { echo "FACT $1 $(tr '\n' ' ')"; }
run() { su user1 -c 'cd /home/user1/project; PATH=/muster:/bin exec muster run "$@"' -- - "$@"; }

# As systemd does for a unit with Delegate=yes.
unit=/sys/fs/cgroup/unit
echo '+memory +cpuset' >/sys/fs/cgroup/cgroup.subtree_control
mkdir $unit
# The test's timeout bounds these loops.
start_agent() {
  # shellcheck disable=SC2016
  sh -c 'echo 0 >"$0/cgroup.procs"; exec muster-agent' "$1" &
  agent=$!
  until muster nodes | grep -q READY; do sleep 0.2; done
}

echo 'allow_root: true' >/etc/muster/agent.yaml
muster-scheduler &
until muster admin token create --join >/etc/muster/join-token; do sleep 0.2; done
start_agent $unit
muster nodes --json | fact nodes

look='grep Cpus_allowed_list /proc/self/status; cat /proc/self/cgroup; id -u'
run --cpus 1 -- sh -c "$look" | fact process
run --gpus 1 -- sh -c 'cat /dev/nvidia0 /dev/nvidia1' | fact devices
run --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1
muster show --json 3 | fact memory
run --image /image.tar --cpus 1 -- sh -c "$look; cat /app/private/note" | fact container
muster run --image /image.tar --no-sync -- cat /app/private/note | fact root_container

kill $agent
wait $agent
start_agent $unit/muster-daemons
muster nodes --json | fact restarted
run -- true
find $unit -mindepth 1 -type d | fact cgroups

# As from a login shell: other processes share its cgroup.
kill $agent
wait $agent
mkdir /sys/fs/cgroup/login
echo 0 >/sys/fs/cgroup/login/cgroup.procs
start_agent /sys/fs/cgroup/login
muster nodes --json | fact crowded
run --mem 32M -- echo ran | fact unconfined
poweroff -f
