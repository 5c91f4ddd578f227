# Muster's scheduler. Each key is shown with its default, or with an example where that is empty.
# After a change: `muster admin reload`, which names any key that takes `systemctl restart muster-scheduler`.
# Neither disturbs a job.

# --- Access

# The IP address and port for agents and remote users.
#listen: 0.0.0.0:7460
# Users and @groups who administer from this host, beside root.
#admins: [user1, "@staff"]
# Nodes from which users can submit, or "*". Root on such a node can act as any user.
#submit_hosts: ["login[1-2]"]
#socket: /run/muster/scheduler.sock
#single_user: false
#certificate_lifetime: 365d
#max_token_ttl: 365d
# Whether users see the arguments and setups of each other's jobs.
#show_commands: false
# Further names of this host, and a certificate of your own for browsers.
#tls: {names: [head.example.org], certificate: /etc/muster/site.pem, key: /etc/muster/site.key}
# The address of a proxy in front of the web console.
#console_url: https://muster.example.org

# --- Files

# A job that is submitted from one of these runs there. From elsewhere, its directory travels.
#shared_paths: [/nfs]
# Under systemd, another directory also needs `systemctl edit muster-scheduler`, with ReadWritePaths=.
#state_dir: /var/lib/muster/scheduler
# The key that encrypts the store.
#key_dir: /var/lib/muster/scheduler/keys
# On a shared path, it holds all jobs' checkpoints and outputs. Give it mode 1777.
#files_dir: /nfs/muster
# Stands for gs:// in Kubeflow's and Vertex AI's manifests.
#buckets_dir: /nfs/buckets
# Where stored files lie: a directory, or s3://BUCKET/PREFIX. After a change: `muster admin move-files`.
#file_store: s3://muster/files
#s3: {endpoint: "https://s3.example.org", region: us-east-1, credentials_file: /etc/muster/s3-credentials}
#snapshot_limit: 512M
# For each user.
#blob_quota: 100G
# How long a job waits for a quiet moment before a save of its files asks for less.
#save_interval: 1m
# For each process.
#log_quota: 256M
#disk_reserve: 128M

# --- How long finished jobs are kept

#keep_jobs_for: 90d
#keep_jobs: 100000
#keep_logs: 50G
#retention_interval: 5m

# --- Sharing

#queues:
#  default: {max_time: 7d}
#  debug: {nodes: gpu01, max_time: 30m}
#projects:
#  default: {share: 1}
#  vision: {share: 2, max_gpus: 16, users: ["@vision"]}
#users:
#  user1: {max_jobs: 20, default_project: vision}
#usage_half_life: 7d
# The part of the cluster that short jobs may take ahead of their turn.
#short_job_share: 0.125
#learn_run_times: true
# Node labels, from the smallest group to the largest. A gang keeps within one if it can.
#topology: [nvlink, switch, rack]
#topology_wait: 0s
#shards_per_gpu: 8
#keep_cpus_per_gpu: 0
#max_preemption_grace: 10m
#max_jobs_per_user: 100000
# Names for --runtime, with defaults.
#presets:
#  small: {runtime: torch, gpus: 1, mem: 32G}

# --- Watching

# A GPU that a job has not used for this long is shown as idle.
#idle_gpu_after: 5m
#history_interval: 5s
# A job that stands still, or has one slow rank, for this long is reported.
#stall_after: 5m
#straggler_after: 10m
#signatures:
#  - {name: licence, pattern: 'no licence for solver', fault: node, advice: Ask the administrator.}
# How users can be told of their own jobs.
#notify: {smtp: "smtp://mail.example.org", from: muster@example.org, webhook_hosts: [chat.example.org]}
#hooks:
#  - {events: [node_down, node_up], url: "https://chat.example.org/hooks/abc"}
#  - {events: job_failed, command: 'logger "job $MUSTER_EVENT_JOB failed: $MUSTER_EVENT_MESSAGE"'}

# --- Failures

# A node that is silent this long is down.
#node_timeout: 15s
#mass_silence_wait: 1m
#reboot_timeout: 30m
#max_relocations: 10
# A node with a fault this recent is used last, and with so many it is drained.
#suspect_for: 24h
#drain_after_faults: 3
#max_drained_percent: 10
#peer_timeout: 2s
#link_timeout: 5s
#resize_interval: 5m
#prepare_timeout: 5m
#setup_timeout: 1h
#abandon_timeout: 1m
#attend_timeout: 2m
