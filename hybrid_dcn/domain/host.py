"""Hosts, as every data plane knows them."""

from ipaddress import IPv4Address, IPv6Address

Address = IPv4Address | IPv6Address
