"""One TCP connection to a TL1 device, which matches responses to requests, with deadlines."""

from __future__ import annotations

import socket
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from ocs_drivers.address import Address
from ocs_drivers.errors import OcsDisconnected, OcsError, OcsProtocolError, OcsTimeout
from ocs_drivers.tl1.codec import Acknowledgement, Decoder, Event, Report, Request, Response

PROMPT_WAIT_S = 0.2
MAX_BLOCKS = 1024
MAX_ALARM_ROWS = 1024


class Connection:
    """It closes on any error, since later responses could not be matched to their requests."""

    def __init__(self, address: Address, timeout_s: float, may_prompt: bool) -> None:
        try:
            self._socket = socket.create_connection((address.host, address.port or 0), timeout_s)
        except OSError as error:
            raise OcsError(f"{address}: cannot connect: {error.strerror or error}") from None
        self.alarm_rows: deque[str] = deque(maxlen=MAX_ALARM_ROWS)
        self._address, self._decoder = address, Decoder()
        self._ctags = (str(sent % 999_999 + 1) for sent in count())
        self._may_prompt, self._does_prompt = may_prompt, False

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def close(self) -> None:
        self._socket.close()

    def exchange(self, requests: Sequence[Request], timeout_s: float) -> list[Response]:
        """Sends them all at once. Each response has `timeout_s` from the one before."""
        where, responses = f"{self._address}: {requests[0].verb}", None
        try:
            responses = self._converse({next(self._ctags): one for one in requests}, timeout_s)
        except TimeoutError:
            raise OcsTimeout(f"{where} got no whole answer in {timeout_s:g} s") from None
        except OSError as error:
            raise OcsDisconnected(f"{where} was cut off: {error.strerror or error}") from None
        except OcsProtocolError as error:
            raise OcsProtocolError(f"{where}: {error}") from None
        finally:
            if responses is None:
                self.close()
        return responses

    def _converse(self, asked: dict[str, Request], timeout_s: float) -> list[Response]:
        deadline = time.monotonic() + timeout_s
        self._until(deadline).sendall(b"".join(one.encode(ctag) for ctag, one in asked.items()))
        blocks: dict[str, list[Response]] = {}
        reads = any(request.reads for request in asked.values())
        while len(blocks) < len(asked) or (reads and self._more_comes(deadline)):
            for event in self._receive(deadline):
                oldest = next((ctag for ctag in asked if ctag not in blocks), "")
                if not (block := _answer(event, asked, oldest)):
                    continue
                if block.ctag not in blocks and len(blocks) + 1 < len(asked):
                    deadline = time.monotonic() + timeout_s
                blocks.setdefault(block.ctag, []).append(block)
                if len(blocks[block.ctag]) > MAX_BLOCKS:
                    raise OcsProtocolError("the reply never ends")
        return [_joined(blocks[ctag]) for ctag in asked]

    def _more_comes(self, deadline: float) -> bool:
        """Where a prompt ends each reply, a list may go on after a block that ends in `;`."""
        if not self._may_prompt or self._decoder.prompted:
            return False
        if self._decoder.in_message or self._does_prompt:
            return True
        try:
            self._until(min(deadline, time.monotonic() + PROMPT_WAIT_S)).recv(1, socket.MSG_PEEK)
        except TimeoutError:
            if time.monotonic() < deadline:
                return False
            raise
        return True

    def _receive(self, deadline: float) -> list[Event]:
        if not (data := self._until(deadline).recv(1 << 16)):
            raise ConnectionError("the switch closed the connection")
        events = self._decoder.feed(data)
        self._does_prompt |= self._decoder.prompted
        if refusals := self._decoder.telnet.take_refusals():
            self._until(deadline).sendall(refusals)
        for event in events:
            if isinstance(event, Report) and "ALM" in event.verb:
                self.alarm_rows.extend(event.rows)
        return events

    def _until(self, deadline: float) -> socket.socket:
        if (left_s := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left_s)
        return self._socket


def _answer(event: Event, asked: dict[str, Request], oldest_unanswered: str) -> Response | None:
    match event:
        case Response(ctag) if ctag in asked:
            return event
        case Response("0", "DENY") if oldest_unanswered:  # the switch could not read our tag
            return replace(event, ctag=oldest_unanswered)
        case Acknowledgement(ctag, "RL" | "NA" | "NG") if ctag in asked:
            return Response(ctag, event.code)
        case Acknowledgement(ctag, "OK") if ctag in asked and not asked[ctag].reads:
            return Response(ctag, "COMPLD")
    return None


def _joined(blocks: list[Response]) -> Response:
    return replace(blocks[-1], rows=tuple(row for block in blocks for row in block.rows))
