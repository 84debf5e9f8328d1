"""Rules with which a switch answers a host's ARP or neighbour discovery by itself.

Hosts ask again every minute or so, and would fall silent if only the controller answered.
"""

from __future__ import annotations

from typing import Any

from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.host_rules import ANSWER
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import (
    COOKIE_TAG_ANSWER,
    IN_PORT,
    PUNT,
    VLAN_PRESENT,
    Action,
    Rule,
)
from hybrid_dcn.domain.host import Address, Host

ANSWER_IDLE_S = 600

Fields = dict[str, Any]


def answer_rule(asker: Host, wanted: Address) -> Rule:
    question, answer = (_arp if wanted.version == 4 else _discovery)(asker, str(wanted))
    vlan = VLAN_PRESENT | asker.vlan if asker.vlan else 0
    match = {"in_port": asker.port, "vlan_vid": vlan} | question
    answer |= {"eth_dst": asker.mac, "eth_src": FABRIC_MAC, "output": IN_PORT}
    actions = (*PUNT, *(Action(*step) for step in answer.items()))
    return Rule(
        0, ANSWER, tuple(match.items()), actions, idle_s=ANSWER_IDLE_S, tag=COOKIE_TAG_ANSWER
    )


def _arp(asker: Host, wanted: str) -> tuple[Fields, Fields]:
    address = str(asker.address)
    question = {"eth_type": packets.ARP, "arp_op": 1, "arp_tpa": wanted}
    question |= {"arp_sha": asker.mac, "arp_spa": address}
    answer = {"arp_op": 2, "arp_sha": FABRIC_MAC, "arp_spa": wanted}
    return question, answer | {"arp_tha": asker.mac, "arp_tpa": address}


def _discovery(asker: Host, wanted: str) -> tuple[Fields, Fields]:
    """OpenFlow 1.3 cannot make an advertisement, so the question is turned round.

    A host notes the MAC of whoever solicits it (RFC 4861, 7.2.3).
    """
    address = str(asker.address)
    question: Fields = dict(packets.discovery_match(packets.SOLICITATION))
    question |= {"eth_src": asker.mac, "ipv6_src": address, "ipv6_nd_target": wanted}
    answer = {"ipv6_src": wanted, "ipv6_dst": address}
    return question, answer | {"ipv6_nd_target": address, "ipv6_nd_sll": FABRIC_MAC}
