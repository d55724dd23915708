#!/bin/sh
# Does for cutover what Podman has no daemon for: it serves the API, and starts the agent.
# It runs until it gets TERM. Where there is no systemd, have the host start it at boot.
set -u
folder=$(cd "$(dirname "$0")" && pwd) || exit
containers=
# shellcheck source=/dev/null
. "$folder/settings"
# With these Podman takes itself for a unit's main process, and keeps its containers in that unit.
unset INVOCATION_ID NOTIFY_SOCKET
export CONTAINERS_CONF_OVERRIDE="${CONTAINERS_CONF_OVERRIDE:-$folder/containers.conf}"

exec 9>>"$folder/lock"
flock -n 9 || exit 0
echo $$ >"$folder/pid"

# Its whole group, because a rootless one may run as its own child.
end_service() { [ -z "$service" ] || kill -KILL "$service" "-$service" 2>/dev/null; }

# A caller that got no answer creates the file. The service may only be slow, so it is asked once more.
end_service_when_hung() {
  exec 9>&-
  while kill -0 "$service" 2>/dev/null; do
    if [ -e "$folder/silent" ]; then
      timeout -s KILL 20 podman --url "unix://$folder/api.sock" version >/dev/null 2>&1 || end_service
      rm -f "$folder/silent"
    fi
    sleep 2
  done
}

# After a KILL, the service of the last run is still there. After a reboot its ID may be another's.
service=$(cat "$folder/service.pid" 2>/dev/null)
if grep -qsF "unix://$folder/api.sock" "/proc/$service/cmdline"; then end_service; fi
service=
trap 'end_service; exit 0' TERM
while [ -d "$folder" ]; do
  rm -f "$folder/api.sock" "$folder/silent"
  setsid podman system service --time 0 "unix://$folder/api.sock" >"$folder/log" 2>&1 9>&- &
  service=$!
  echo "$service" >"$folder/service.pid"
  end_service_when_hung &
  for container in $containers; do
    podman start "$container" >/dev/null 2>&1 9>&-
  done
  wait "$service"
  end_service
  service=
  sleep 1 9>&-
done
