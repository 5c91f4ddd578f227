#!/usr/bin/env bash
# Usage: check_glibc.sh PROGRAM...
# Fails if a program needs more than glibc 2.34, which RHEL 9 has.
set -euo pipefail
symbols=$(objdump --dynamic-syms "$@" | awk '/GLIBC_2\.(3[5-9]|[4-9][0-9])/ {print "  " $NF}' | sort -u)
if [[ -n $symbols ]]; then
  echo "error: the programs must run on glibc 2.34, and these symbols are newer:" >&2
  echo "$symbols" >&2
  echo "hint: supply them in cmake/glibc_2_34.cc, or build on Debian 12" >&2
  exit 1
fi
