#!/bin/sh
# Copies the runtime to the folder $1. The link comes last, so a copy that has it is whole.
set -eu
exec 9<"$1"
flock 9
[ ! -L "$1/start" ] || exit 0
cp -R --preserve=timestamps --remove-destination /opt/noeta-sandbox/runtime/* "$1"
[ "${2:-}" != durably ] || sync -f "$1"
ln -s python/start "$1/start"
