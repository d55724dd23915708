#!/bin/sh
# Packs an archive for each of BINARIES/cutover-SYSTEM-ARCH, on Linux: pack.sh BINARIES ARCHIVES
set -eu
binaries=$(realpath "$1")
mkdir -p "$2"
archives=$(realpath "$2")
cd "$(dirname "$0")/.."
chmod +x "$binaries"/cutover-*
cutover=$binaries/cutover-linux-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for binary in "$binaries"/cutover-*; do
  name=${binary##*/}
  folder=$scratch/$name
  mkdir -p "$folder/completions"
  cp -R README.md LICENSE-* docs examples "$folder"
  cp "$binary" "$folder/cutover"
  # The CLI looks beside itself for the build that a host of another kind needs.
  for other in x86_64 aarch64; do
    [ "$name" = "cutover-linux-$other" ] || cp "$binaries/cutover-linux-$other" "$folder"
  done
  "$cutover" man >"$folder/cutover.1"
  "$cutover" completions bash >"$folder/completions/cutover.bash"
  "$cutover" completions zsh >"$folder/completions/_cutover"
  "$cutover" completions fish >"$folder/completions/cutover.fish"
  tar -czf "$archives/$name.tar.gz" -C "$scratch" --owner 0 --group 0 "$name"
done
cd "$archives"
sha256sum cutover-*.tar.gz >SHA256SUMS
