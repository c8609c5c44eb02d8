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

apt_install() {
    say "Installing $*"
    # One unreachable source fails the update, though the install may not need that source.
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "$@" >&2
}
