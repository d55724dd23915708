#!/bin/sh
# Tries each of $addresses on $port. A refusal shows that the way is open, and that nothing listens yet.
knock() {
  if command -v bash >/dev/null && command -v timeout >/dev/null; then
    # shellcheck disable=SC2016 # They are the inner shell's arguments.
    said=$(LC_ALL=C timeout 3 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$1" "$2" 2>&1)
  elif command -v nc >/dev/null; then
    said=$(LC_ALL=C nc -v -z -w 3 "$1" "$2" 2>&1)
  else
    echo "unknown $1"
    return
  fi
  case $?:$said in
    0:* | *refused*) echo "open $1" ;;
    *) echo "closed $1" ;;
  esac
}
for address in ${addresses:?}; do knock "$address" "${port:?}" & done
wait
