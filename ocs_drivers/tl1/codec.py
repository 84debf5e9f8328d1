"""TL1 as a client sees it, with no I/O: commands to bytes, and bytes to events."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ocs_drivers.errors import OcsProtocolError, OcsUsageError
from ocs_drivers.tl1.telnet import Telnet

MAX_LINE_CHARS = 16 << 10
MAX_HELD_CHARS = 4 << 20
MAX_OPEN_MESSAGES = 16
SEVERITIES = {"CR": "critical", "MJ": "major", "MN": "minor"}

_SPACE = re.compile(r"[ \t\r\n]*+")
_LINE = re.compile(r'(?P<text>[^\r\n;"]++)(?=[\r\n;"])|[;"]')
_TOKEN = re.compile(
    r"""(?P<end>[;>])
      | "(?P<row>(?:[^"\\]|\\.)*+)"
      | /\*(?P<comment>.*?)\*/
      | (?!"|/\*)(?P<text>(?:[^\r\n/]|/(?=[^*]))++)(?=[\r\n]|/\*)""",
    re.VERBOSE | re.DOTALL,
)
_RESPONSE = re.compile(r"M\s++(\S++)\s++([A-Z]{4,6})\b\s*+(.*)")
_REPORT = re.compile(r"(\*[C*^]?|A)\s++([\d.]++)\s++(REPT\b.*)")
_ACKNOWLEDGEMENT = re.compile(r"(IP|PF|OK|RL|NA|NG)\s++(\w++)")
_HEADER = re.compile(r"\d\d-\d\d-\d\d \d\d:\d\d:\d\d$")
_PROMPT = re.compile(r"\w++>")
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")


@dataclass(frozen=True)
class Request:
    """`payload` is all that follows the tag, from its first colon on."""

    verb: str
    aid: str = ""
    payload: str = field(default="", repr=False)  # a login's is the password

    @property
    def reads(self) -> bool:
        return self.verb.startswith("RTRV")

    def encode(self, ctag: str) -> bytes:
        command = f"{self.verb}::{self.aid}:{ctag}{self.payload}"
        if ";" in command or not (command.isascii() and command.isprintable()):
            raise OcsUsageError(f"{self.verb} was not sent: a value in it would end it early")
        return f"{command};\r\n".encode()


@dataclass(frozen=True)
class Response:
    """A whole answer, its pages joined. `notes` holds error codes and comments."""

    ctag: str
    code: str
    rows: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Acknowledgement:
    ctag: str
    code: str


@dataclass(frozen=True)
class Report:
    """An autonomous message, such as an alarm."""

    atag: str
    verb: str
    rows: tuple[str, ...] = ()


Event = Response | Acknowledgement | Report


def literal(value: str, what: str) -> str:
    """`value` as one parameter. A `;` is refused: not every device lets quotes hide it."""
    if re.search(r";|[^ -~]", value):
        raise OcsUsageError(f"over TL1, {what} must be ASCII text without a semicolon")
    return f'"{escape(value)}"' if re.search(r'[:, "]', value) else value


def escape(text: str) -> str:
    """Escapes text for use between quotes."""
    return re.sub(r'["\\]', r"\\\g<0>", text)


def keywords(row: str) -> dict[str, str]:
    """The KEY=VALUE parameters of a row, wherever they stand."""
    found = re.findall(r'(?<![^:,])\s*+(\w++)=("[^"]*+"|[^,:]*+)', row)
    return {key.upper(): value.strip('" ') for key, value in found}


@dataclass
class _Message:
    tag: str
    code: str
    autonomous: bool
    rows: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Decoder:
    """Decodes bytes as they arrive, split anywhere. After an OcsProtocolError, make a new one."""

    def __init__(self) -> None:
        self.telnet = Telnet()
        self._text = ""
        self._reading: list[_Message] = []  # an alarm may break into a response
        self._continued: dict[tuple[bool, str], _Message] = {}
        self._held_chars = 0
        self._answered = self._prompted = False

    @property
    def in_message(self) -> bool:
        return bool(self._reading or self._continued)

    @property
    def prompted(self) -> bool:
        """Whether a prompt, such as `agent>`, has followed the last response."""
        seen = self._prompted or bool(_PROMPT.match(self._text))
        return seen and self._answered and not self.in_message

    def feed(self, data: bytes) -> list[Event]:
        text, at, events = self._text + self.telnet.feed(data), 0, []
        while True:
            at = _SPACE.match(text, at).end()  # type: ignore[union-attr]
            token = (_TOKEN if self._reading else _LINE).match(text, at)
            if (token.end() if token else len(text)) - at > MAX_LINE_CHARS:
                raise OcsProtocolError(f"a line is longer than {MAX_LINE_CHARS} characters")
            if not token:
                break
            at = token.end()
            self._held_chars += len(token[0])
            if self._held_chars > MAX_HELD_CHARS:
                raise OcsProtocolError(f"a reply is longer than {MAX_HELD_CHARS} characters")
            if event := self._inside(token) if self._reading else self._outside(token):
                events.append(event)
        self._text = text[at:]
        return events

    def _outside(self, token: re.Match[str]) -> Event | None:
        """Between messages, all but a few kinds of line is banner, echo, prompt or header."""
        line = _TERMINAL_ESCAPE.sub("", token["text"] or "")
        self._prompted |= bool(_PROMPT.match(line))
        line = re.sub(r"^(?:\w*+[<>]\s*+)++", "", line).strip()
        if found := _ACKNOWLEDGEMENT.fullmatch(line):
            return Acknowledgement(found[2], found[1])
        self._begin(line)
        return None

    def _inside(self, token: re.Match[str]) -> Event | None:
        if token["end"]:
            return self._end(token["end"])
        message = self._reading[-1]
        if token["row"] is not None:
            message.rows.append(re.sub(r'\\(["\\])|[\r\n]\s*+', r"\1", token["row"]))
        elif token["comment"] is not None:
            message.notes.append(token["comment"].strip())
        elif not self._begin(line := token["text"].strip()) and not _HEADER.search(line):
            message.notes.append(line)
        return None

    def _begin(self, line: str) -> bool:
        if found := _RESPONSE.match(line):
            message = _Message(found[1], found[2], autonomous=False)
            message.notes += filter(None, [found[3]])
        elif found := _REPORT.match(line):
            message = _Message(found[2], found[3], autonomous=True)
        else:
            return False
        key = (message.autonomous, message.tag)
        if self._reading and (self._reading[-1].autonomous, self._reading[-1].tag) == key:
            self._end(">")  # a new page, though the last one had no terminator
        if earlier := self._continued.pop(key, None):
            earlier.notes += message.notes
            message.rows, message.notes = earlier.rows, earlier.notes
        self._reading.append(message)
        if len(self._reading) + len(self._continued) > MAX_OPEN_MESSAGES:
            raise OcsProtocolError("too many messages are left unfinished")
        return True

    def _end(self, terminator: str) -> Event | None:
        message = self._reading.pop()
        if terminator == ">" or message.code in ("RTRV", "DELAY"):
            self._continued[message.autonomous, message.tag] = message
            return None
        if not self.in_message:
            self._held_chars = 0
        if message.autonomous:
            return Report(message.tag, message.code, tuple(message.rows))
        self._answered, self._prompted = True, False
        return Response(message.tag, message.code, tuple(message.rows), tuple(message.notes))
