"""One of the doctor's sandboxes cannot reach the other. No other address is tried."""

import ipaddress
import re
import secrets

from noeta_sandbox.api.sandbox import Sandbox
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.cli.trials.bench import SECONDS, Bench, NotTried, output, python
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.settings.variables import provider_name

_REMEDIES = {
    "docker": "Let the engine manage the firewall (do not turn its iptables option off), run "
    "`modprobe br_netfilter` on its machine, and restart it without "
    "DOCKER_IGNORE_BR_NETFILTER_ERROR.",
    "kubernetes": "Apply k8s/base, which has the NetworkPolicies, and use a network plugin that "
    "enforces them, such as Calico or Cilium.",
    "remote": "Ask the provisioner's operator to load br_netfilter for Docker, or on a cluster to "
    "apply k8s/base and use a network plugin that enforces NetworkPolicies.",
}
# Prints a port and its interfaces' addresses, and tells a word to whoever connects.
_SERVE = """
import ctypes, socket, struct, sys
WHERE = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
IFADDRS = struct.Struct("PPIP")  # the next, a name, flags, a sockaddr
first = ctypes.c_void_p()
if ctypes.CDLL(None).getifaddrs(ctypes.byref(first)):
    sys.exit("its addresses cannot be listed")
entry, addresses = first.value, []
while entry:
    entry, _, _, at = IFADDRS.unpack(ctypes.string_at(entry, IFADDRS.size))
    if at and (family := ctypes.c_ushort.from_address(at).value) in WHERE:
        raw = ctypes.string_at(at, WHERE[family].stop)[WHERE[family]]
        addresses.append(socket.inet_ntop(family, raw))
if any(":" in address for address in addresses):
    server = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
else:
    server = socket.create_server(("", 0))
print("listening", server.getsockname()[1], *addresses)
while True:
    with server.accept()[0] as caller:
        caller.sendall(sys.argv[1].encode())
"""
# Prints each address that tells the word. A proxy may accept a connection that leads nowhere.
_CALL = """
import socket, sys
word, port, *addresses = sys.argv[1:]
for address in addresses:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as call:
            call.settimeout(1.5)  # enough to repeat one lost packet
            call.connect((address.encode(), int(port)))
            call.settimeout(10)
            if call.recv(64) == word.encode():
                print(address)
    except OSError:
        pass
"""
_MAX_ADDRESSES = 4


def separation(bench: Bench) -> str:
    server, word = bench.first, secrets.token_hex(8)
    port, addresses = _serve(server, word)
    if not addresses:
        return "sandboxes have no network"
    # The neighbour's failure proves something only where the server is known to answer.
    answered = output(server, python(_CALL, word, port, *addresses)).split()
    if not (addresses := [address for address in addresses if address in answered]):
        raise NotTried("a sandbox does not answer at its own address, so silence proves nothing")
    if output(bench.second(), python(_CALL, word, port, *addresses)):
        raise SandboxError(f"One sandbox can reach another. {_REMEDIES[provider_name()]}")
    return "one sandbox cannot reach another"


def _serve(box: Sandbox, word: str) -> tuple[int, list[str]]:
    """Its port, and those of its addresses that a neighbour could mean."""
    job, said = box.jobs.start(python(_SERVE, word), timeout=None), b""
    wait = Wait("the doctor's server", SECONDS, longest=0.05)
    while not (found := re.search(rb"listening (\d{1,5})([ 0-9a-f.:]*)\n", said)):
        if job.status != "running" or not wait.again("it does not listen"):
            raise SandboxError(
                f"A sandbox could not listen on a port ({said[-300:]!r}). Check the "
                "NOETA_SANDBOX_IMAGE and NOETA_SANDBOX_RUNTIME settings."
            )
        read = box.jobs.read(job, limit=4096)
        job, said = read.job, (said + read.data)[-4096:]
    return int(found[1]), list(filter(_is_outward, found[2].decode().split()))[:_MAX_ADDRESSES]


def _is_outward(text: str) -> bool:
    with ignoring(ValueError):
        address = ipaddress.ip_address(text)
        return not (address.is_loopback or address.is_link_local or address.is_unspecified)
    return False
