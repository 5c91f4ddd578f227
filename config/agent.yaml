# Muster's agent. Each key is shown with its default, or with an example where that depends on the host.
# After a change: `systemctl restart muster-agent`. Jobs run on.

# --- The cluster

#scheduler: 127.0.0.1:7460
# By default the host's name. It cannot change once the node has joined.
#name: gpu01
# Where peers reach this node. By default, the address from which it reaches the scheduler.
#address: 127.0.0.1
# For rendezvous, and for files between nodes. Keep them out of the kernel's ephemeral range.
#ports: 20000-28999
# Read only by an agent that has not joined, or whose certificate has expired.
#token_file: /etc/muster/join-token
# On a submit host.
#socket: /run/muster/agent.sock

# --- What it offers; by default, all. With `cpus: 0` it runs no jobs.

#cpus: 60
#mem: 480G
#gpus: 0
#allow_root: false
# auto, v1, v2 or off.
#cgroups: auto

# --- GPUs

# auto, nvidia or amd.
#gpu_vendor: auto
# Jobs may have a part of a GPU, without isolation.
#gpu_sharing: false
#gpu_interval: 3s
# A GPU with more than this in use gets no job.
#gpu_idle_memory: 1G
# Programs and users whose processes leave a GPU free.
#gpu_ignore: [our-monitor]
# A GPU is offered only once CUDA has started on it.
#cuda_check: true
# Xids that take a GPU out of service besides the usual ones, and Xids that never do.
#fatal_xids: [109]
#ignored_xids: [74]
# For NCCL's and Gloo's sockets. By default, the interface that has `address`.
#data_interface: ib0
# Further devices for containers.
#devices: [/dev/fuse]

# --- Health

# A shell command. If it fails, the node is drained with its last line as the reason.
#health_check: mountpoint /data
#health_interval: 5m
#health_timeout: 1m
# For the stacks of jobs that stall: a program, or off.
#py_spy: py-spy

# --- Around each job
# Shell commands. If one fails, the node is drained.
#prolog: /usr/local/sbin/before-job
#epilog: /usr/local/sbin/after-job
#prolog_timeout: 2m
#env: {HF_HOME: /data/hf}
#mounts: [/data, "/nfs/models:/models:ro"]
# Each job has its own /dev/shm and /tmp.
#private_shm: true
#private_tmp: true

# --- Upkeep
# For `muster node reboot`; or none, or off.
#reboot_command: systemctl reboot
# With `jobs`, users can log in only while they have a job here. Administrators always can.
#ssh_access: all
#ssh_allow: [backup, "@operators"]

# --- Files; keep both directories on a local disk

#state_dir: /var/lib/muster/agent
#cache_dir: /var/lib/muster/agent/cache
# For each user. A data set must fit in it.
#cache_limit: 100G
#disk_reserve: 32M

# --- For several agents on one host

#slot: 0
#slots: 1
#simulate_gpus: false
