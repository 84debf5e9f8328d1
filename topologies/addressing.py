"""The keys of a fabric file that say which addresses hosts have, and how they are reached."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Annotated

from pydantic import BeforeValidator, Field, IPvAnyAddress, IPvAnyNetwork, model_validator

from topologies.base import Strict

Address = IPv4Address | IPv6Address
Prefix = IPv4Network | IPv6Network
UNTAGGED = 0
Vlan = Annotated[int, Field(ge=UNTAGGED, le=4094)]
# One item may be written without its brackets.
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Subnet(Strict):
    """A prefix of one rack. With `vlan`, only hosts in that VLAN may use it."""

    subnet: IPvAnyNetwork
    router: IPvAnyAddress | None = None  # the fabric's own address here: the hosts' gateway
    vlan: Vlan | None = None

    @model_validator(mode="before")
    @classmethod
    def _prefix_alone(cls, value: object) -> object:
        return value if isinstance(value, dict | Subnet) else {"subnet": value}

    def serves(self, vlan: int | None) -> bool:
        return self.vlan is None or self.vlan == (vlan or UNTAGGED)

    def with_router(self, taken: frozenset[Address]) -> Subnet:
        """By default the last IPv4 address, or the first IPv6 one, that no host is said to have."""
        if self.router is not None:
            return self
        steps = range(1, min(self.subnet.num_addresses - 1, len(taken) + 2))
        choices = (self.subnet[-1 - n if self.subnet.version == 4 else n] for n in steps)
        return self.model_copy(
            update={"router": next((a for a in choices if a not in taken), None)}
        )


class Route(Strict):
    """A prefix that lies behind a host. Of several hosts, any that is alive may be used."""

    to: IPvAnyNetwork
    via: Annotated[tuple[IPvAnyAddress, ...], OneOrMore] = Field(min_length=1, max_length=16)
