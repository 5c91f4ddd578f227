#!/bin/sh
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
if [ "$1" = remove ] && [ -d /usr/local/bin ]; then
  find /usr/local/bin -maxdepth 1 -lname '/usr/bin/muster*' -delete
fi
if [ "$1" = purge ]; then
  rm -rf /etc/muster
  if [ -d /var/lib/muster ]; then echo "Jobs' records, logs and outputs stay in /var/lib/muster."; fi
fi
