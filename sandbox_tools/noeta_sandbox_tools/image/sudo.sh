#!/bin/sh
# Stands in for sudo in an image that has none. Installing the real one replaces it.
user=root group='' shell='' folder=.
while getopts :u:g:isEHnSkKv flag; do
    case $flag in
        u) user=${OPTARG#\#} ;;
        g) group=${OPTARG#\#} ;;
        i) shell=-l ;;
        s) shell=${shell:-+v} ;;
        v | K) exit 0 ;;
        E | H | n | S | k) ;;
        *)
            echo "sudo: this stand-in knows only -u, -g, -i, -s, -E, -H, -n, -S, -k and -v." \
                "For more, run: sudo apt-get install sudo" >&2
            exit 1
            ;;
    esac
done
shift $((OPTIND - 1))

found=
while IFS=: read -r name _ uid gid _ home _; do
    if [ "$user" = "$name" ] || [ "$user" = "$uid" ]; then found=1 && break; fi
done </etc/passwd
[ -n "$found" ] || { echo "sudo: unknown user $user" >&2 && exit 1; }
[ $# -gt 0 ] || [ -n "$shell" ] || { echo "usage: sudo [-u USER] COMMAND" >&2 && exit 1; }

[ "$shell" != -l ] || [ ! -d "$home" ] || folder=$home
if [ -n "$shell" ] && [ $# -gt 0 ]; then
    set -- bash "$shell" -c 'exec env "$@"' bash "$@"
elif [ -n "$shell" ]; then
    set -- bash "$shell"
fi
# shellcheck disable=SC2016 # for the shell that runs as the other user
exec /usr/libexec/noeta-setpriv --reuid "$uid" --regid "${group:-$gid}" \
    --groups "$(id -G "$name" | tr ' ' ,)" \
    env HOME="$home" USER="$name" LOGNAME="$name" PATH="$PATH:/usr/local/sbin:/usr/sbin:/sbin" \
    SUDO_USER="$(id -un)" SUDO_UID="$(id -u)" SUDO_GID="$(id -g)" \
    sh -c '[ "$0" = . ] || cd "$0"; exec env "$@"' "$folder" "$@"
