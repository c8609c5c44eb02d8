#!/bin/sh
# Stands before npm and npx, which fail when they look for a global package in a new home folder.
[ -d "$HOME/.local/lib" ] || mkdir -p "$HOME/.local/lib" 2>/dev/null
exec "/usr/bin/${0##*/}" "$@"
