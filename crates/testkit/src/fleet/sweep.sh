#!/bin/sh
# Removes what a fleet leaves outside its namespaces: sweep.sh FLEET_FOLDER
# After a killed test the machines may still be dying, so it tries for a while.
fleet=$1
for _ in $(seq 100); do
  if find /sys/fs/cgroup -depth -type d -path "*/${fleet##*/}-*" -exec rmdir {} + &&
    rm -rf --one-file-system "$fleet"; then
    exit 0
  fi
  # A test may have made a file immutable.
  find "$fleet" -xdev -type f -exec chattr -f -i {} +
  sleep 0.1
done
exit 1
