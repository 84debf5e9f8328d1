"""Takes telnet's negotiation out of a stream, and refuses every option."""

from __future__ import annotations

import re

from ocs_drivers.errors import OcsProtocolError

MAX_SEQUENCE_BYTES = 1024
IAC, WILL, WONT, DO, DONT = b"\xff", b"\xfb", b"\xfc", b"\xfd", b"\xfe"
_REFUSAL = {WILL: DONT, DO: WONT}
_SEQUENCE = re.compile(
    rb"\xff(?:(?P<verb>[\xfb-\xfe])(?P<option>.)|\xfa(?:[^\xff]|\xff[^\xf0])*+\xff\xf0|[^\xfa-\xfe])",
    re.DOTALL,
)


class Telnet:
    def __init__(self) -> None:
        self._unfinished = b""
        self._refusals = bytearray()

    def feed(self, data: bytes) -> str:
        """The text in `data`, one character for each byte."""
        data, text, start = self._unfinished + data, bytearray(), 0
        while (at := data.find(IAC, start)) >= 0 and (found := _SEQUENCE.match(data, at)):
            text += data[start:at]
            start = found.end()
            if found["verb"] in _REFUSAL:
                self._refusals += IAC + _REFUSAL[found["verb"]] + found["option"]
        plain, iac, rest = data[start:].partition(IAC)
        self._unfinished = iac + rest
        if len(self._unfinished) > MAX_SEQUENCE_BYTES:
            raise OcsProtocolError("a telnet sequence never ends")
        return (text + plain).replace(b"\0", b"").decode("latin-1")

    def take_refusals(self) -> bytes:
        """What to send back. Call it after each `feed`."""
        refusals, self._refusals = bytes(self._refusals), bytearray()
        return refusals
