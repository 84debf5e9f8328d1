"""A rack's labels: the destination MACs that carry its traffic, and the groups that they use."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import NamedTuple

FABRIC_MAC = "0e:78:00:00:00:01"  # what hosts are told when they ask for any address of the fabric
OWN_LABELS_MASK = "ff:ff:fe:ff:ff:ff"  # matches a rack's two labels at once
_GROUP_TAG = 0x7
TAG_GROUPS = range(0x77000000, 0x77F00000)  # one for each tag of a placed path


class Label(NamedTuple):
    planned_mac: str
    fixed_mac: str  # follows the fixed links' shortest paths, and never changes back
    stamp_mac: str  # the source MAC of what is sent into a circuit that should lead to the rack
    planned_group: int
    fixed_group: int
    entry_group: int  # the planned group while it has a live bucket, else the fixed one
    return_group: int  # the same, for packets whose fixed way is back where they came from
    direct_group: int  # the circuits straight to the rack, for host pairs that are steered there
    ingress_group: int  # as `entry_group`, but for what the switch's own hosts send
    path_group: int  # what that leads to first, while the pair's flows are counted or placed


def make_labels(racks: Iterable[str]) -> dict[str, Label]:
    """From names alone, so that adding or reordering racks leaves the others' rules as they are."""
    labels, taken = {}, set()
    for name in sorted(racks):
        number = zlib.crc32(name.encode()) & 0xFFFFFF
        while number in taken:
            number = number + 1 & 0xFFFFFF
        taken.add(number)
        tail = number.to_bytes(3).hex(":")
        groups = (_GROUP_TAG << 28 | kind << 24 | number for kind in range(7))
        labels[name] = Label(f"0e:78:02:{tail}", f"0e:78:03:{tail}", f"0e:78:04:{tail}", *groups)
    return labels


def is_our_group(group_id: int) -> bool:
    return group_id >> 27 == _GROUP_TAG << 1
