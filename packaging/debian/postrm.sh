#!/bin/sh
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
if [ "$1" = purge ]; then
  rm -rf /etc/muster
  if [ -d /var/lib/muster ]; then echo "Jobs' records, logs and outputs stay in /var/lib/muster."; fi
fi
