"""The tables that we ask for, on a switch that builds its pipeline from a table-features message.

Such a switch refuses a rule that matches or sets any field not named here. Each field takes room
in its hardware, so the lists hold only what our rules use.
"""

from __future__ import annotations

from hybrid_dcn.dataplane.openflow.messages import SetTables

MASKED = ("eth_dst", "ipv4_dst", "ipv4_src", "ipv6_dst", "ipv6_src", "vlan_vid")
MATCHED = (
    *("in_port", "eth_src", "eth_type", "ip_proto", "icmpv6_type", "udp_src", "udp_dst"),
    *MASKED,
)
SET = ("eth_dst", "eth_src", "vlan_vid")
ACTIONS = ("output", "group", "push_vlan", "pop_vlan", "set_field")
# Room for about 200 racks and 300 hosts in each. Aruba refuses a table of under 512.
RULES_A_TABLE = 2048


def pipelines(tables: int) -> list[SetTables]:
    """What to ask for, richest first."""
    richest = SetTables(min(tables, 2), RULES_A_TABLE, MATCHED, MASKED, SET, (*ACTIONS, "dec_ttl"))
    no_ttl = richest._replace(actions=ACTIONS)
    small = no_ttl._replace(rules=512)
    ipv4 = tuple(name for name in MATCHED if "v6" not in name)
    return [richest, no_ttl, small, small._replace(matched=ipv4)]
