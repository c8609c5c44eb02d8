"""What a container of our image runs to be one sandbox's proxy: Debian's squid.

It works as any user with no capabilities, and writes only to /tmp and to the socket's folder.
"""

from collections.abc import Iterable
from typing import NamedTuple

from noeta_sandbox.egress.rules import REFUSALS, access_rules
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.settings.hosts import Egress

PORT = 3128
USER = 1000
MEMORY = 256 * 1024**2
# Linux takes 128 KiB in one variable.
_MAX_CONFIGURATION = 120_000
_FAILURE = "This sandbox's egress proxy could not get an answer from %H:%p (%c, %E)."

_SETTINGS = """\
visible_hostname egress-proxy
pid_filename none
coredump_dir none
netdb_filename none
error_directory /tmp/pages
err_page_stylesheet none
mime_table /dev/null
cache_log /dev/null
logformat brief %tl %>Hs %rm %>rd:%>rP
access_log stdio:/tmp/log brief
cache deny all
cache_mem 0
memory_pools off
digest_generation off
client_db off
pinger_enable off
max_filedescriptors 2048
shutdown_lifetime 0 seconds
connect_timeout 20 seconds
negative_dns_ttl 15 seconds
dns_timeout 10 seconds
dns_defnames on
read_timeout 1 day
via off
forwarded_for transparent
include /tmp/ipv6.conf
"""
# Where IPv6 is off, squid ignores rules about it, and aborts when it connects to such an address.
_WITHOUT_IPV6 = """\
acl ipv6_address dstdom_regex -n :
http_access deny ipv6_address
deny_info 502:NO_IPV6 ipv6_address
"""

# The log goes through a pipe of our own, because the engine's may belong to root.
# Kubernetes rewrites `$(` and `$$` in a command, so the scripts have neither.
_PREPARE = """\
set -e
trap 'exit 0' TERM
cd /tmp
rm -rf pages log
mkdir pages
for page in /usr/share/squid/errors/templates/ERR_*; do echo "$FAILURE" >"pages/${page##*/}"; done
cp /usr/share/squid/errors/templates/error-details.txt pages
for page in "${!PAGE_@}"; do echo "${!page}" >"pages/${page#PAGE_}"; done
echo "$CONFIGURATION" >squid.conf
if grep -qs ' lo$' /proc/net/if_inet6; then echo; else echo "$WITHOUT_IPV6"; fi >ipv6.conf
mkfifo log
cat <>log &
{ /usr/sbin/squid -N -d0 -f squid.conf; exit 1; } &
"""
# The daemon keeps one connection open, and socat has a process for each. With none, the sandbox
# has stopped, perhaps when no host is there to stop its proxy. Only that is an exit with 0.
_JOIN_SOCKET = f"""\
socat -b65536 "UNIX-LISTEN:$SOCKET,fork,unlink-early,mode=666,backlog=512,max-children=400" \\
    TCP4:127.0.0.1:{PORT},nodelay,retry=500,interval=0.02 &
listener=$!
for ((alone = 0; alone < 5; alone++)); do
    sleep 3
    if pgrep -P "$listener" >/dev/null; then alone=-1; fi
done &
"""
_WAIT = "wait -n\n"


class Program(NamedTuple):
    #: In place of the image's entry point.
    command: list[str]
    env: dict[str, str]


def program(hosts: Iterable[str], *, socket: str | None = None) -> Program:
    """It listens on the Unix socket, or without one on `PORT` of all its addresses."""
    listen = f"http_port 127.0.0.1:{PORT}" if socket else f"http_port {PORT}"
    env = {f"PAGE_{name}": text for name, text in REFUSALS.items()}
    env |= {
        "PAGE_NO_IPV6": "This sandbox's egress proxy has no IPv6, and cannot reach %H:%p.",
        "FAILURE": _FAILURE,
        "WITHOUT_IPV6": _WITHOUT_IPV6,
        "CONFIGURATION": f"{listen}\n{_configuration(hosts)}",
    }
    if socket is None:
        return Program(["/bin/bash", "-c", _PREPARE + _WAIT], env)
    return Program(["/bin/bash", "-c", _PREPARE + _JOIN_SOCKET + _WAIT], env | {"SOCKET": socket})


def check_length(egress: Egress) -> None:
    """For an engine's constructor: only the rules, once written, show whether a list fits."""
    if isinstance(egress, tuple):
        _configuration(egress)


def _configuration(hosts: Iterable[str]) -> str:
    text = _SETTINGS + "\n".join(access_rules(hosts))
    if len(text) > _MAX_CONFIGURATION:
        raise ConfigError(
            "Bad setting 'egress': the list is too long; cover several hosts with a wildcard or a "
            "network."
        )
    return text
