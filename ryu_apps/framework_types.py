"""The parts of Ryu's and os-ken's objects that xWeaver uses. Neither ships type annotations."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

_Message = TypeVar("_Message", covariant=True)


class Datapath(Protocol):
    """One switch's session."""

    id: int
    address: tuple[str, int]
    socket: socket.socket
    tables: int  # xWeaver adds this, from the switch's features

    def send(self, data: bytes) -> object: ...


class Message(Protocol):
    datapath: Datapath
    xid: int


class Event(Protocol[_Message]):
    @property
    def msg(self) -> _Message: ...


class StateChange(Protocol):
    datapath: Datapath
    state: str


class SwitchFeatures(Message, Protocol):
    n_tables: int


class RoleReply(Message, Protocol):
    generation_id: int


class Error(Message, Protocol):
    type: int
    code: int


class Port(Protocol):
    port_no: int
    config: int
    state: int


class PortStatus(Message, Protocol):
    reason: int
    desc: Port


class PacketIn(Message, Protocol):
    match: Mapping[str, int]
    data: bytes


class GroupFeatures(Protocol):
    types: int
    capabilities: int
    max_groups: Sequence[int]


class MultipartReply(Message, Protocol):
    type: int
    flags: int
    body: Any  # its shape depends on `type`
    items: list[object]  # in place of the body, for the replies that xWeaver parses itself
