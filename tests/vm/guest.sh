#!/bin/sh
# A service of a fresh Debian with cgroups v2 alone. It prints lines "FACT name value" for the test, whose
# timeout bounds its loops.
export HOME=/root
cd /payload || exit
trap 'journalctl --no-pager -n 30 -u "muster-*"; systemctl poweroff --force --force' EXIT
insmod overlay.ko
mknod -m 666 /dev/nvidia0 c 195 100
mknod -m 666 /dev/nvidia1 c 195 101
useradd --create-home --uid 1000 user1

fact() { echo "FACT $1 $(tr '\n' ' ')"; }
as_user() { su user1 -c 'mkdir -p ~/project; cd ~/project; exec muster "$@"' -- - "$@"; }
await_state() { until muster show --json "$1" | grep -q "^  \"state\": \"$2\""; do sleep 0.2; done; }
await_node() { until muster nodes | grep -q READY; do sleep 0.2; done; }

dpkg -i muster.deb
mkdir -p /etc/muster /etc/systemd/system/muster-agent.service.d
printf '[Service]\nEnvironment=LD_LIBRARY_PATH=/payload STAND_IN_GPUS=/payload/gpus\n' >/etc/systemd/system/muster-agent.service.d/gpus.conf
echo 'allow_root: true' >/etc/muster/agent.yaml
muster admin init --node
await_node
stat --file-system --format %T /sys/fs/cgroup | fact cgroups
muster nodes --json | fact nodes

look='grep Cpus_allowed_list /proc/self/status; cat /proc/self/cgroup; id -u'
as_user run --cpus 1 -- sh -c "$look" | fact process
as_user run --gpus 1 -- sh -c 'cat /dev/nvidia0 /dev/nvidia1' | fact devices
as_user run --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1
muster show --json 3 | fact memory
as_user run --image /payload/image.tar --cpus 1 -- sh -c "$look; cat /app/private/note" | fact container
muster run --image /payload/image.tar --no-sync -- cat /app/private/note | fact root_container

# Its child leaves the session, drops its variables and ignores TERM.
job=$(as_user submit --mem 64M --grace 1s -- sh -c "trap '' TERM; setsid env -i sleep 4711 & echo \$\$; wait")
until pgrep -f '^sleep 4711' >before; do sleep 0.2; done
systemctl restart muster-agent
systemctl daemon-reload
await_node
muster nodes --json | fact restarted
(cat before && pgrep -f '^sleep 4711') | fact pids
fact limit <"/sys/fs/cgroup$(cut -d: -f3 "/proc/$(cat before)/cgroup")/memory.max"
muster cancel "$job"
await_state "$job" CANCELLED
(muster show --json "$job") | fact cancelled
pgrep -cf '^sleep 4711' | fact survivors
until [ -z "$(find /sys/fs/cgroup -type d -name 'muster-[0-9]*')" ]; do sleep 0.2; done
echo yes | fact cleaned

# The node runs out of memory. The job that is within its --mem is the larger, and must not be the one killed.
useradd --create-home --uid 1001 user2
hold='dd if=/dev/zero bs=800M count=1 | (head -c 1 >/dev/null; echo holds; sleep 600)'
careful=$(as_user submit --mem 900M -- sh -c "echo mine >/dev/shm/note; echo mine >/tmp/note; $hold")
until muster logs "$careful" | grep -q holds; do sleep 0.2; done
su user2 -c 'cd; muster run --no-sync -- find /dev/shm /tmp -type f' | fact neighbours_files
su user2 -c "cd; muster run --no-sync -- dd if=/dev/zero of=/dev/null bs=700M count=1"
muster show --json $((careful + 2)) | fact greedy
muster show --json "$careful" | fact careful
muster rm "$careful"

# Started by hand, it shares its cgroup with this script.
systemctl stop muster-agent
LD_LIBRARY_PATH=/payload STAND_IN_GPUS=/payload/gpus muster-agent &
until muster nodes | grep -q 'READY.*unconfined'; do sleep 0.2; done
as_user run --mem 32M -- echo ran | fact unconfined
