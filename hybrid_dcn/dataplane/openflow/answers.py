"""Rules with which a switch answers ARP or neighbour discovery by itself.

Hosts ask again every minute or so, and would fall silent if only the controller answered. OpenFlow
1.3 cannot copy one field to another, so a rule can only turn the question into a fixed answer.
"""

from __future__ import annotations

from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import IN_PORT, PUNT, Action, Match
from hybrid_dcn.domain.host import Address, Host

Reply = tuple[Match, tuple[Action, ...]]


def reply_to_anyone(router: Address) -> Reply:
    """A gratuitous ARP, sent to the asker's port alone. It serves hosts that were never seen.

    Some programs, such as arping, want a reply that names them. The controller sends that.
    """
    return _arp_question(router), (*PUNT, *_arp_answer(router, packets.BROADCAST, router))


def reply_to(asker: Host, wanted: Address) -> Reply:
    address = str(asker.address)
    if wanted.version == 4:
        question = (*_arp_question(wanted), ("arp_sha", asker.mac), ("arp_spa", address))
        return question, _arp_answer(wanted, asker.mac, asker.address)
    # No rule can make an advertisement, so the question is turned round: a host notes the MAC of
    # whoever solicits it (RFC 4861, 7.2.3). The controller, if it is there, answers properly.
    asks = ("eth_src", asker.mac), ("ipv6_src", address), ("ipv6_nd_target", str(wanted))
    turned = {"ipv6_src": str(wanted), "ipv6_dst": address, "ipv6_nd_target": address}
    actions = _sent_back(turned | {"ipv6_nd_sll": FABRIC_MAC}, asker.mac)
    return (*packets.discovery_match(packets.SOLICITATION), *asks), (*PUNT, *actions)


def _arp_question(wanted: Address) -> Match:
    return ("eth_type", packets.ARP), ("arp_op", 1), ("arp_tpa", str(wanted))


def _arp_answer(wanted: Address, mac: str, asker: Address) -> tuple[Action, ...]:
    target = {"arp_tha": FABRIC_MAC if asker == wanted else mac, "arp_tpa": str(asker)}
    fields = {"arp_sha": FABRIC_MAC, "arp_spa": str(wanted)} | target
    return Action("arp_op", 2), *_sent_back(fields, mac)


def _sent_back(fields: dict[str, str], mac: str) -> tuple[Action, ...]:
    fields |= {"eth_dst": mac, "eth_src": FABRIC_MAC}
    return *(Action(*field) for field in fields.items()), Action("output", IN_PORT)
