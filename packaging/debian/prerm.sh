#!/bin/sh
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
  systemctl disable --quiet --now muster-agent muster-scheduler muster-etcd muster-backup.timer
  if systemctl is-active --quiet muster-jobs; then systemctl kill --kill-who=main --signal=USR1 muster-jobs; fi
fi
