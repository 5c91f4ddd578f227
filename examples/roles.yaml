# The job ends when its workers do. The monitor is then stopped.
name: roles
runtime: plain
time: 5m
roles:
  - name: worker
    replicas: 2
    spread: true
    command: echo "worker $MUSTER_REPLICA sees $MUSTER_HOSTS"; sleep 2
  - name: monitor
    service: true
    command: [sh, -c, "while true; do cat /proc/loadavg; sleep 1; done"]
