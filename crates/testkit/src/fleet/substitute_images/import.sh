#!/bin/sh
# Makes an image of this machine's own programs: import.sh postgres|redis|python|etcd TAG [WHEELS]
set -eu
tree=$(mktemp -d)
chmod 755 "$tree"
cd "$tree"
mkdir -p bin etc
mkdir -m 1777 tmp
cp /bin/busybox bin/
for name in $(busybox --list); do [ -e "bin/$name" ] || ln -s busybox "bin/$name"; done
printf '%s\n' root:x:0:0::/:/bin/sh postgres:x:999:999::/:/bin/sh nobody:x:65534:65534::/:/bin/sh >etc/passwd
printf '%s\n' root:x:0: postgres:x:999: nogroup:x:65534: >etc/group

copy() {
  tar -chP --hard-dereference --ignore-failed-read --exclude='config-3*' --exclude=test "$@" | tar -x
}

# With the libraries that they load.
copy_programs() {
  # shellcheck disable=SC2046 # No library has a space in its path.
  copy "$@" $(ldd "$@" | awk '/^\t/ { for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' | sort -u)
}

case $1 in
postgres)
  home=$(printf '%s\n' /usr/lib/postgresql/* | sort -V | tail -n 1)
  for name in postgres initdb pg_ctl pg_isready psql pg_dump pg_restore; do copy_programs "$home/bin/$name"; done
  copy_programs "$home/lib/plpgsql.so" "$home/lib/dict_snowball.so"
  copy "/usr/share/postgresql/${home##*/}" /usr/share/zoneinfo/UTC
  install -m 755 "$(dirname "$0")/postgres.sh" bin/docker-entrypoint.sh
  install -d -o 999 -g 999 var/lib/postgresql/data var/run/postgresql
  # An import cannot set STOPSIGNAL.
  base=$(tar -c . | docker import -)
  docker build -q -t "$2" - <<DOCKERFILE
FROM $base
ENV PATH=$home/bin:/bin PGDATA=/var/lib/postgresql/data
VOLUME /var/lib/postgresql/data
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["postgres"]
DOCKERFILE
  ;;
redis)
  # Debian's redis-server is a link to this program, in a package that would start one on this machine.
  copy_programs /usr/bin/redis-check-rdb /usr/bin/redis-cli
  ln -s redis-check-rdb usr/bin/redis-server
  mkdir data
  tar -c . | docker import -c 'ENV PATH=/usr/bin:/bin' -c 'WORKDIR /data' -c 'VOLUME /data' \
    -c 'CMD ["redis-server"]' - "$2"
  ;;
etcd)
  copy_programs /tmp/etcd
  mkdir -p usr/local/bin
  mv tmp/etcd usr/local/bin/
  tar -c . | docker import -c 'CMD ["/usr/local/bin/etcd"]' - "$2"
  ;;
python)
  library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
  # Binary wheels may count on these parts of the C library.
  copy_programs /usr/bin/python3 "$library"/lib-dynload/*.so \
    /lib/*/libdl.so.2 /lib/*/libpthread.so.0 /lib/*/libresolv.so.2 /lib/*/librt.so.1
  copy "$library" /usr/bin/pip /usr/lib/python3/dist-packages/pip /usr/share/zoneinfo/UTC
  rm -f ".$library/EXTERNALLY-MANAGED"
  ln -s python3 usr/bin/python
  cp -r "$3" wheels
  tar -c . | docker import -c 'ENV PATH=/usr/local/bin:/usr/bin:/bin' \
    -c 'ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels' - "$2"
  ;;
esac
rm -rf "$tree"
