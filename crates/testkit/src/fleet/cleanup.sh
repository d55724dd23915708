#!/bin/sh
# Removes what a fleet leaves outside its namespaces: cleanup.sh FLEET_FOLDER
# After a killed test the machines may still be dying, so it tries for a while.
fleet=$1

# Podman has no setting for the parent of its cgroups, so they are known by their containers.
sweep_podman() {
  for container in "$fleet"/machines/*/.own/var/lib/containers/storage/overlay-containers/*/; do
    for group in /sys/fs/cgroup/libpod_parent /sys/fs/cgroup/*/libpod_parent; do
      group=$group/libpod-$(basename "$container")
      if [ -d "$group" ]; then rmdir "$group" || return; fi
    done
  done
}

for _ in $(seq 100); do
  if sweep_podman &&
    find /sys/fs/cgroup -depth -type d -path "*/${fleet##*/}-*" -exec rmdir {} + &&
    rm -rf --one-file-system "$fleet"; then
    exit 0
  fi
  # A test may have made a file immutable.
  find "$fleet" -xdev -type f -exec chattr -f -i {} +
  sleep 0.1
done
exit 1
