#!/bin/sh
# Does what the entrypoint of the public postgres image does with POSTGRES_USER, _PASSWORD and _DB.
set -eu
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
  chown -R postgres:postgres "$PGDATA"
  chmod 700 "$PGDATA"
  exec start-stop-daemon -S -c postgres:postgres -x "$0" -- "$@"
fi

if [ ! -s "$PGDATA/PG_VERSION" ]; then
  user=${POSTGRES_USER:-postgres}
  database=${POSTGRES_DB:-$user}
  printf '%s\n' "${POSTGRES_PASSWORD:?must not be empty}" >/tmp/password
  # Small log segments keep an archive of the volume small.
  initdb --username "$user" --pwfile /tmp/password --encoding UTF8 --wal-segsize 1 --no-sync
  rm /tmp/password
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  # The port stays closed until the set-up is over.
  pg_ctl -o "-c listen_addresses=''" start
  if [ "$database" != postgres ]; then
    echo 'CREATE DATABASE :"name"' | psql -U "$user" -v ON_ERROR_STOP=1 -v name="$database" postgres
  fi
  pg_ctl stop
fi
exec "$@"
