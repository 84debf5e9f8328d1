"""A fabric's keys as a file with comments, for a person to go on editing."""

from __future__ import annotations

from typing import Any

import yaml

from topologies.file import FabricDumper
from topologies.generators import Spec

HEAD = """\
# An xWeaver fabric. `xweaver check` validates it, and `xweaver schema` prints a schema for editors.
"""
COMMENTS = {
    "name": "The controller keeps each fabric's state under its name.",
    "mode": "observe only advises; approve moves the optics when you agree; auto does so itself.",
    "racks": "How many racks; they are named r0, r1 and so on.",
    "racks spelled out": (
        "Each rack's switch: its OpenFlow datapath id, its hosts' subnet and their ports.\n"
        "A poorer switch may also state max_buckets, max_groups, tables and fast_failover."
    ),
    "fixed": (
        "The fixed network, which always works: {kind: leaf-spine, spines: 2, gbps: 25},\n"
        "{kind: fat-tree, k: 4, gbps: 10} or {kind: ring, gbps: 10}."
    ),
    "optical": "Each rack's ports on the optical switch, and their rate.",
    "switches": "The switches above the racks. An ordinary Ethernet switch is {managed: false}.",
    "links": "The fixed links, each from switch:port to switch:port. Correct the port numbers.",
    "ocs": (
        "The optical switch. `ports` maps each rack port to the optical port that it is cabled\n"
        "to; no other optical port is ever touched. The password comes from `password_file` or\n"
        "XWEAVER_OCS_PASSWORD."
    ),
}
CONTROL = """
# How the controller runs. The settings that are commented out are examples.
control:
  period_s: 1                # how often traffic is measured and a change is considered
  openflow_host: 127.0.0.1   # real switches need this machine's management address here
  # max_moves_at_once: 4     # circuits
  # max_moves_per_hour: 60
  # planner: edmonds         # or your own, as FILE.py:FUNCTION
"""
NO_OPTICS = """
# The optical switch goes here. With the controller running, this finds which rack port is on
# each of the optical ports that you name, and writes the section:
#   xweaver ocs polatis-tl1://admin@HOST discover --ports 1-8 --gbps 100 >> THIS_FILE
"""


def commented(spec: Spec) -> str:
    parts = [HEAD]
    for key, value in spec.items():
        spelled_out = key == "racks" and isinstance(value, dict)
        comment = COMMENTS.get("racks spelled out" if spelled_out else key, "")
        lines = "".join(f"# {line}\n" for line in comment.splitlines())
        parts.append(f"\n{lines}{_section(key, value)}")
    parts.append(CONTROL * ("control" not in spec))
    parts.append(NO_OPTICS * spec.keys().isdisjoint(("ocs", "optical")))
    return "".join(parts)


def _section(key: str, value: object) -> str:
    """One line for each rack, switch and link."""
    if key in ("racks", "switches") and isinstance(value, dict):
        lines = [f"{_inline(name)}: {_inline(item)}" for name, item in value.items()]
    elif key == "links" and isinstance(value, list):
        lines = [f"- {_inline(link)}" for link in value]
    elif key == "ocs":
        lines = as_yaml(value).splitlines()
    else:
        return f"{key}: {_inline(value)}\n"
    return "".join([f"{key}:\n", *(f"  {line}\n" for line in lines)])


def _inline(value: object) -> str:
    return as_yaml([value], default_flow_style=True, width=1 << 30).strip()[1:-1]


def as_yaml(value: object, **style: Any) -> str:
    return str(
        yaml.dump(_plain(value), Dumper=FabricDumper, sort_keys=False, allow_unicode=True, **style)
    )


def _plain(value: object) -> object:
    """As a person would write it: `100` for `100.0`, and `7` for `{tx: "7", rx: "7"}`."""
    match value:
        case {"tx": str(tx), "rx": str(rx), **rest} if tx == rx and not rest:
            return int(tx) if tx.isdecimal() and tx == str(int(tx)) else tx
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list():
            return list(map(_plain, value))
        case float() if value.is_integer():
            return int(value)
    return value
