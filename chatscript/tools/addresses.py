"""Checking the addresses that a tool may connect to for a model."""

import os
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

_NAT64 = ip_network("64:ff9b::/96")
_UNICAST = ip_network("2000::/3")
# `is_global` accepts these non-public networks, on some or all versions of Python.
_RESERVED_NETWORKS = [
    ip_network("168.63.129.16/32"),  # Azure's host, as seen from its machines
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("2001::/23"),  # protocol assignments, among them Teredo tunnels
    ip_network("2002::/16"),  # 6to4 tunnels
    ip_network("3fff::/20"),  # documentation
]


def is_public(address: str) -> bool:
    """Return whether the IP `address` is public. If it wraps an IPv4 address, that one is checked."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if ip.ipv4_mapped or ip in _NAT64:
            ip = IPv4Address(ip.packed[-4:])
        elif ip not in _UNICAST:
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _RESERVED_NETWORKS)


def resolve_allowed_addresses(host: str, port: int) -> list[tuple[socket.AddressFamily, Any]]:
    """Return the addresses of `host`, or raise `PermissionError` if it is neither public nor allowed.

    Connect to these, since a second lookup could return unchecked ones. An IPv6 `host` is in brackets.
    """
    address_infos = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    allowed_hosts = os.environ.get("CHATSCRIPT_ALLOW_HOSTS", "").lower().replace(",", " ").split()
    is_listed = host in allowed_hosts or f"{host}:{port}" in allowed_hosts
    if not is_listed and not all(is_public(str(address[0])) for *_, address in address_infos):
        raise PermissionError(
            f"{host} is not a public address. To allow it, set CHATSCRIPT_ALLOW_HOSTS={host}:{port}."
        )
    return [(family, address) for family, *_, address in address_infos]
