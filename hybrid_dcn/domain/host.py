"""Hosts, as every data plane knows them."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from topologies import Port

Address = IPv4Address | IPv6Address


class Station(NamedTuple):
    """A MAC address in one Ethernet segment."""

    rack: str
    vlan: int | None
    mac: str


class Host(NamedTuple):
    """An address, and the place where it is used. One machine may be several hosts."""

    address: Address
    mac: str
    rack: str
    port: int
    vlan: int | None = None

    @property
    def attachment(self) -> Port:
        return Port(self.rack, self.port)

    @property
    def segment(self) -> tuple[str, int | None]:
        return self.rack, self.vlan

    @property
    def station(self) -> Station:
        return Station(self.rack, self.vlan, self.mac)


class AddressConflict(NamedTuple):
    """A host that used an address to which another had the better right."""

    rival: Host
    kept: str  # who kept the address, as a phrase: "02:00:00:00:00:01 at r4:1"
    first_s: float  # by the controller's clock
    last_s: float

    def __str__(self) -> str:
        rival = self.rival
        return (
            f"address conflict: {rival.mac} at {rival.attachment} uses {rival.address}, "
            f"which stays with {self.kept}"
        )
