#!/bin/sh
# Usage: refuse-each.sh TEST FOLDER
# Splits TEST into FOLDER and prints kilnc's complaint about each part, in order. Fails unless every
# part exits with 1, the status of a mistake. Parts named lib_*.tile are only there to be imported.
set -eu
split-file --leading-lines "$1" "$2"
for part in $(sed -n 's/^#--- //p' "$1" | grep -v '^lib_'); do
  status=0
  kilnc "$2/$part" --emit ttir 2>&1 || status=$?
  [ "$status" -eq 1 ] || { echo "$part exits with $status" >&2; exit 1; }
done
