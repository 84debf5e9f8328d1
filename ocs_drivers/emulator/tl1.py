"""The server side of TL1 that the emulated TL1 dialects share."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ocs_drivers.driver import Alarm
from ocs_drivers.emulator.device import Refusal
from ocs_drivers.emulator.server import Front
from ocs_drivers.errors import OcsProtocolError
from ocs_drivers.tl1.codec import SEVERITIES
from ocs_drivers.tl1.telnet import DO, IAC, WILL, Telnet

MAX_COMMAND_CHARS = 64 << 10
SID = "OCSSIM"
CHATTY_GREETING = IAC + WILL + b"\x01" + IAC + DO + b"\x18" + b"\x1b[2JEmulated switch\r\n"
_QUOTED = r'"(?:[^"\\\r\n]|\\.)*+"'
_COMMAND = re.compile(rf'((?:[^;"]|{_QUOTED}|"(?=[^\r\n]*+[\r\n]))*+);')
_SEVERITY_CODES = {word: code for code, word in SEVERITIES.items()}

Rows = Iterable[str] | None


@dataclass(frozen=True)
class Command:
    text: str
    verb: str
    aid: str
    ctag: str
    payload: str

    @classmethod
    def parse(cls, text: str) -> Command:
        blocks = re.findall(rf"(?:^|:)((?:{_QUOTED}|[^:])*+)", text.strip())
        verb, _, aid, ctag, *rest = [block.strip() for block in blocks] + [""] * 3
        payload = next(filter(None, rest), "")
        return cls(text.strip(), verb.upper(), _unquoted(aid), ctag or "0", _unquoted(payload))


class Tl1Front(Front):
    commands: ClassVar[dict[str, Callable[[Any, Command], Rows]]]
    prompt: ClassVar[str] = ""
    page_rows: ClassVar[int | None] = None
    bad_login: ClassVar[tuple[str, str]]
    no_login: ClassVar[tuple[str, str]]
    no_such_command: ClassVar[tuple[str, str]]

    def handle(self) -> None:
        self.logged_in = self.muted = False
        self._atag = 0
        self._reported: set[Alarm] = set()
        self._heard_at = time.monotonic()
        greeting = CHATTY_GREETING if self.device.faults.chatty else b""
        self.connection.sendall(greeting + self.prompt.encode())
        for command in self._commands():
            is_login = command.verb in ("ACT-USER", "CANC-USER")
            self.respond(partial(self._reply, command), may_drop=not is_login)

    def _commands(self) -> Iterator[Command]:
        telnet, text = Telnet(), ""
        while len(text) <= MAX_COMMAND_CHARS and (data := self.connection.recv(1 << 16)):
            try:
                text += telnet.feed(data)
            except OcsProtocolError:
                return
            self.connection.sendall(telnet.take_refusals())
            while found := _COMMAND.match(text):
                text = text[found.end() :]
                if found[1].strip():
                    yield Command.parse(found[1])
            if not text.strip():
                self.connection.sendall(self.prompt.encode() if data.isspace() else b"")
                text = ""

    def _reply(self, command: Command) -> bytes:
        faults, now = self.device.faults, time.monotonic()
        idle = faults.idle_s and now - self._heard_at > faults.idle_s
        if idle or self._heard_at <= self.server.sessions_ended_at:
            self.logged_in = False
        self._heard_at = now
        ctag = command.ctag if re.fullmatch(r"[A-Za-z0-9]{1,6}", command.ctag) else "0"
        try:
            if ctag != command.ctag:
                raise Refusal("IICT", "Invalid correlation tag")
            lines = [row if row.startswith("/*") else f'"{row}"' for row in self._run(command)]
            reply = self._pages(f"M  {ctag} COMPLD", lines)
        except Refusal as refusal:
            reply = _block(f"M  {ctag} DENY", [refusal.code, f"/* {refusal} */"])
        if faults.chatty:
            reply = f"{command.text};\r\nIP {ctag}\r\n<{reply}"
        prompt = self.prompt and f"\r\n{self.prompt}"
        return (self._new_alarms() + reply + prompt).encode("latin-1")

    def _run(self, command: Command) -> Iterable[str]:
        if not self.logged_in and command.verb != "ACT-USER":
            raise Refusal(*self.no_login)
        if command.verb not in self.commands:
            raise Refusal(*self.no_such_command)
        return self.commands[command.verb](self, command) or ()

    def _pages(self, identifier: str, lines: Sequence[str]) -> str:
        chatty = self.device.faults.chatty
        size = 2 if chatty else self.page_rows or len(lines) + 1
        *pages, last = [lines[at : at + size] for at in range(0, len(lines), size)] or [[]]
        event = [r'"SYSTEM:AUDIT,TC,,,,,,:\"done; next>\""']
        blocks = (
            _block(identifier, page, ">") + (self._report("A ", "EVT", event) if chatty else "")
            for page in pages
        )
        return "".join(blocks) + _block(identifier, last)

    def _report(self, code: str, kind: str, lines: Sequence[str]) -> str:
        self._atag += 1
        return _block(f"{code} {self._atag} REPT {kind} EQPT", lines)

    def _new_alarms(self) -> str:
        if not self.logged_in or self.muted:
            return ""
        before, self._reported = self._reported, set(self.device.alarms())
        raised = [("**", _alarm_row(alarm)) for alarm in sorted(self._reported - before)]
        cleared = [("A ", _alarm_row(alarm, "CL")) for alarm in sorted(before - self._reported)]
        return "".join(self._report(code, "ALM", [f'"{row}"']) for code, row in raised + cleared)

    def log_in(self, command: Command) -> Rows:
        if not self.server.admits(command.aid, command.payload):
            raise Refusal(*self.bad_login)
        self.logged_in, self._reported = True, set(self.device.alarms())
        return None

    def log_out(self, _: Command) -> None:
        self.logged_in = False

    def mute(self, _: Command) -> None:
        self.muted = True

    def unmute(self, _: Command) -> None:
        self.muted = False

    def do_nothing(self, _: Command) -> None:
        return None

    def list_alarms(self, _: Command) -> Rows:
        return map(_alarm_row, self.device.alarms())


def _unquoted(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if re.fullmatch(_QUOTED, text) else text


def _alarm_row(alarm: Alarm, severity: str = "") -> str:
    return f"{alarm.port}:{severity or _SEVERITY_CODES[alarm.severity]},{alarm.text},SA"


def _block(identifier: str, lines: Sequence[str], terminator: str = ";") -> str:
    header = time.strftime(f"\r\n\n   {SID} %y-%m-%d %H:%M:%S\r\n")
    return f"{header}{identifier}\r\n" + "".join(f"   {line}\r\n" for line in lines) + terminator
