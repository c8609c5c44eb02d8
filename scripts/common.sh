# Sourced by the set-up scripts, which then run from the top of the checkout.
# shellcheck shell=bash disable=SC2034 # its variables are for the scripts that source it
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/sbin:/sbin

# Outside the checkout, so that all clones share one engine and its build cache.
PRIVATE_ENGINE=/var/lib/noeta-sandbox-engine
PRIVATE_HOST=unix://$PRIVATE_ENGINE/docker.sock
CLUSTER=/var/lib/noeta-sandbox-cluster

say() { echo "==> $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
setting() { export "$1=$2"; printf 'export %s=%q\n' "$1" "$2"; }
root_on_debian() { [ "$(id -u)" = 0 ] && [ -f /etc/debian_version ]; }

# step TITLE COMMAND...: one line, with the command's output in a log. A failure ends the script.
# Never call it in a condition, where bash would run on past a line of COMMAND that fails.
step() {
    local title=$1 clock='' log status
    shift
    if [ -n "${VERBOSE:-}${in_step:-}" ]; then
        say "$title"
        ("$@") >&2
        return
    fi
    log=$(log_for "$title")
    if [ -t 2 ] && [ "${TERM:-dumb}" != dumb ]; then
        show_clock "$title" >&2 &
        clock=$!
    else
        say "$title"
    fi
    set +e
    (set -e; in_step=1; "$@") </dev/null >"$log" 2>&1
    status=$?
    if [ -n "$clock" ]; then
        kill "$clock"
        wait "$clock"
        printf '\r\033[K==> %s\n' "$title" >&2
    fi
    set -e
    [ "$status" != 0 ] || return 0
    tail -n 15 "$log" | sed 's/^/  | /' >&2
    fail "that step failed. Its whole output is in $log"
}

log_for() {
    local name=${1,,}
    name=${name//[^a-z0-9]/-}
    mkdir -p .dev/logs && echo "$PWD/.dev/logs/${name:0:40}.log"
}

# It watches the script, since Ctrl-C does not reach what a script runs in the background.
show_clock() {
    local began=$SECONDS
    while kill -0 $$ 2>/dev/null; do
        # Cut to fit: a line that wraps cannot be written over.
        printf '\r\033[K==> %.64s (%ds)' "$1" $((SECONDS - began))
        sleep 1 >/dev/null 2>&1
    done
}

apt_install() { step "Installing $*" apt_get_install "$@"; }

apt_get_install() {
    # One unreachable source fails the update, though the install may not need that source.
    apt-get update -q || true
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "$@"
}
