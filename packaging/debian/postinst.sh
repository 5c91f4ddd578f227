#!/bin/sh
set -e
# The scheduler's configuration may hold webhooks' addresses and passwords.
config=/etc/muster/scheduler.yaml
if [ "$1" = configure ] && [ -f $config ] && getent group _muster >/dev/null; then
  chgrp _muster $config
  chmod 640 $config
fi
# Programs that Muster has copied here before would hide the package's. Units and running jobs may name them.
if [ "$1" = configure ] && [ -d /usr/local/lib/muster/slurm ]; then
  for program in /usr/bin/muster /usr/bin/muster-*; do
    if [ -f "/usr/local/bin/${program##*/}" ]; then ln -sf "$program" /usr/local/bin; fi
  done
fi
# What runs is restarted, the scheduler first. Jobs have a unit of their own, and run on.
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  for unit in muster-scheduler muster-agent; do
    systemctl try-restart $unit || echo "$unit did not restart; see journalctl -u $unit" >&2
  done
fi
