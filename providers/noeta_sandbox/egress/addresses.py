"""The addresses that an allowed name must not lead to, and arithmetic on sets of addresses."""

import ipaddress
from collections.abc import Iterable

from noeta_sandbox.settings.hosts import IPV4_MAPPED, Network

#: The first and last address, as IPv6 numbers. IPv4 is in its mapped range, as it is in squid.
Span = tuple[int, int]

_IPV4 = (int(IPV4_MAPPED[0]), int(IPV4_MAPPED[-1]))
_PRIVATE_IPV4 = (
    "0.0.0.0/8",  # "this host"
    "10.0.0.0/8",
    "100.64.0.0/10",  # carrier-grade NAT, and many clusters' pods
    "127.0.0.0/8",
    "168.63.129.16/32",  # Azure's platform services
    "169.254.0.0/16",  # link-local, where clouds serve credentials
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",  # multicast and reserved
)
_PRIVATE_IPV6 = (
    "::/96",  # unspecified, loopback and IPv4-compatible
    "64:ff9b:1::/48",  # a site's own NAT64
    "2001::/32",  # Teredo and 6to4, which wrap any IPv4 address
    "2002::/16",
    "fc00::/7",
    "fe80::/9",  # link-local and site-local
    "ff00::/8",
)
# Where DNS64 is used, every public IPv4 host also has an address here.
_NAT64 = int(ipaddress.IPv6Address("64:ff9b::"))


def spans(networks: Iterable[Network]) -> list[Span]:
    """Sorted and without overlaps, of which squid would drop one side."""
    pieces: list[Span] = []
    for network in networks:
        first, last = int(network[0]), int(network[-1])
        if network.version == 4:
            pieces.append((_IPV4[0] + first, _IPV4[0] + last))
        else:
            pieces += _without([(first, last)], _IPV4)
    merged: list[Span] = []
    for first, last in sorted(pieces):
        if merged and first <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def private(but: Iterable[Network]) -> list[Span]:
    networks = [ipaddress.ip_network(text) for text in (*_PRIVATE_IPV4, *_PRIVATE_IPV6)]
    translated = [
        ipaddress.IPv6Network((_NAT64 + int(network[0]), 96 + network.prefixlen))
        for network in networks
        if network.version == 4
    ]
    left = spans([*networks, *translated])
    for hole in spans(but):
        left = _without(left, hole)
    return left


def address(number: int) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    mapped = ipaddress.IPv6Address(number)
    return mapped.ipv4_mapped or mapped


def _without(whole: list[Span], hole: Span) -> list[Span]:
    return [
        piece
        for first, last in whole
        for piece in ((first, min(last, hole[0] - 1)), (max(first, hole[1] + 1), last))
        if piece[0] <= piece[1]
    ]
