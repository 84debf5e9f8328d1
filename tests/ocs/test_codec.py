"""The replies here are written out from the devices' documented forms, not by the emulator."""

import os
import random
import time

import pytest

from ocs_drivers.errors import OcsProtocolError, OcsUsageError
from ocs_drivers.tl1.codec import (
    Acknowledgement,
    Decoder,
    Report,
    Request,
    Response,
    keywords,
    literal,
)

HEAD = b"\r\n\n   OCS-1 25-03-14 09:26:53\r\n"
CRS = "1.1.1>1.2.3:SRCPORT=1.1.1,DSTPORT=1.2.3,GRPNAME=LAB,CONNTYPE=1WAY,AS=UMA,OC=OK"
ALARM = HEAD + b'** 456.123 REPT ALM EQPT\r\n   "49:MJ,LOS,SA"\r\n;'
LOS = Report("456.123", "REPT ALM EQPT", ("49:MJ,LOS,SA",))
BOTH_ROWS = Response("7", "COMPLD", ("1,50", "2,49"))
CASES = {
    "list": (HEAD + b'M  7 COMPLD\r\n   "1,50"\r\n   "2,49"\r\n;', [BOTH_ROWS]),
    "bare line feeds": (b'\n OCS\nM 7 COMPLD\n "1,50"\n "2,49"\n;\n', [BOTH_ROWS]),
    "one line": (b'M  7 COMPLD "1,50" "2,49";', [BOTH_ROWS]),
    "unnamed switch, four-digit year": (
        b"\r\n\n   ( nil ) 2025-03-14 09:26:53\r\nM  11 COMPLD\r\n;",
        [Response("11", "COMPLD")],
    ),
    "denial": (
        HEAD + b"M  3 DENY\r\n   IIAC\r\n   /* Bad port;\r\n; see > manual */\r\n;",
        [Response("3", "DENY", notes=("IIAC", "Bad port;\r\n; see > manual"))],
    ),
    "denial on one line": (b"M  0 DENY PLNA\r\n;", [Response("0", "DENY", notes=("PLNA",))]),
    "acknowledgements": (
        b"IP 7\r\n<PF 7\r\n>" + HEAD + b"M  7 COMPLD\r\n;",
        [Acknowledgement("7", "IP"), Acknowledgement("7", "PF"), Response("7", "COMPLD")],
    ),
    "echo, and a prompt between pages": (
        b"RTRV-CRS-FIBER::ALL:7;" + HEAD + b'M  7 COMPLD\r\n   "1,50"\r\n>\r\n<'
        b'\r\n   OCS1 25-03-14 09:26:53\r\nM  7 COMPLD\r\n   "2,49"\r\n;\r\n<',
        [BOTH_ROWS],
    ),
    "an alarm between pages": (
        b'M  7 COMPLD\r\n   "1,50"\r\n>' + ALARM + HEAD + b'M  7 COMPLD\r\n   "2,49"\r\n;',
        [LOS, BOTH_ROWS],
    ),
    "an alarm between rows": (
        b'M  7 COMPLD\r\n   "1,50"' + ALARM + b'\r\n   "2,49"\r\n;',
        [LOS, BOTH_ROWS],
    ),
    "pages with no terminator": (
        b'M  7 COMPLD\r\n   "1,50"' + HEAD + b'M  7 COMPLD\r\n   "2,49"\r\n;',
        [BOTH_ROWS],
    ),
    "partial output": (b'M  7 RTRV\r\n "1,50"\r\n;M  7 COMPLD\r\n "2,49"\r\n;', [BOTH_ROWS]),
    "prompts, and > in a row": (
        b"agent> " + HEAD + b'M  7 COMPLD\r\n   "%s"\r\n;\r\nagent> ' % CRS.encode(),
        [Response("7", "COMPLD", (CRS,))],
    ),
    "login notice": (
        b'agent> M  1 COMPLD\r\n   "admin:admin,2"\r\n   /* It\'s "private */\r\n;',
        [Response("1", "COMPLD", ("admin:admin,2",), ("It's \"private",))],
    ),
    "terminators in a row that spans lines": (
        b'M  7 COMPLD\r\n   "3:LABEL=\\"a\r\n;b>\\",X=/*"\r\n;',
        [Response("7", "COMPLD", ('3:LABEL="a;b>",X=/*',))],
    ),
    "minor and critical alarms, and an event": (
        b"*C 1 REPT ALM\r\n;*^ 2 REPT ALM\r\n;A  3 REPT EVT\r\n;",
        [Report("1", "REPT ALM"), Report("2", "REPT ALM"), Report("3", "REPT EVT")],
    ),
    "telnet and terminal codes": (
        b"\xff\xfb\x01\xff\xfa\x18\x01\xff\xf0\x1b[2JM  7 COM\xff\xf1PLD\r\0\n;",
        [Response("7", "COMPLD")],
    ),
    "cut short": (HEAD + b'M  7 COMPLD\r\n   "1,50"\r\n', []),
    "last page missing": (HEAD + b'M  7 COMPLD\r\n   "1,50"\r\n>', []),
}


def decode(data, step):
    decoder = Decoder()
    return [e for at in range(0, len(data), step) for e in decoder.feed(data[at : at + step])]


@pytest.mark.parametrize("step", [1, 10_000], ids=["byte by byte", "whole"])
@pytest.mark.parametrize("case", CASES)
def test_decodes(case, step):
    data, events = CASES[case]
    assert decode(data, step) == events


def test_refuses_every_telnet_option_once():
    decoder = Decoder()
    for byte in b"\xff\xfb\x01\xff\xfd\x18\xff\xfc\x03\xff\xfe\x03":
        decoder.feed(bytes([byte]))
    assert decoder.telnet.take_refusals() == b"\xff\xfe\x01\xff\xfc\x18"
    assert decoder.telnet.take_refusals() == b""


ENDLESS = {
    "line": b"x" * 20_000,
    "row": b'M  1 COMPLD\r\n"' + b"x\r\n" * 10_000,
    "comment": b"M  1 COMPLD\r\n/*" + b"x\r\n" * 10_000,
    "pages": b'M  1 COMPLD\r\n"%s"\r\n>' % (b"x" * 10_000) * 500,
    "messages": b"".join(b"M  %d COMPLD\r\n>" % tag for tag in range(99)),
    "telnet": b"\xff\xfa" + b"x" * 2000,
}


@pytest.mark.parametrize("what", ENDLESS)
def test_buffers_are_capped(what):
    with pytest.raises(OcsProtocolError):
        decode(ENDLESS[what], 4096)


def test_commands_have_the_documented_form():
    assert Request("ACT-USER", "admin", "::pw").encode("1") == b"ACT-USER::admin:1::pw;\r\n"
    assert Request("ENT-PATCH", "1&2,49&50", ":").encode("4") == b"ENT-PATCH::1&2,49&50:4:;\r\n"
    assert literal("a:b,c", "a password") == '"a:b,c"'
    assert literal('a"b\\', "a password") == r'"a\"b\\"'
    assert literal("a\\b", "a password") == "a\\b"


@pytest.mark.parametrize("value", ["x;DLT-PATCH::ALL:1:", 'x";', "x\r\ny", "x\xff", "x\0"])
def test_a_value_cannot_end_a_command(value):
    with pytest.raises(OcsUsageError) as caught:
        literal(value, "a password")
    assert value not in str(caught.value)


def test_a_command_cannot_hold_another():
    with pytest.raises(OcsUsageError):
        Request("DLT-PATCH", "1:1:;DLT-PATCH::ALL").encode("1")


def test_keywords_are_found_by_name():
    row = '1.1.4:WX,NONE:INAS=OOS-NP, alias="a, b",EMPTY=,CONN=1.1.1>1.2.3'
    assert keywords(row) == {"INAS": "OOS-NP", "ALIAS": "a, b", "EMPTY": "", "CONN": "1.1.1>1.2.3"}


def mutant(rng):
    samples = [data for data, _ in CASES.values()]
    marks = [b'"', b"\\", b";", b">", b"<", b"/*", b"*/", b"\r\n", b"\xff", b"\xff\xfa", b"\x85"]
    data = bytearray(b"".join(rng.choices(samples, k=rng.randint(1, 3))))
    for _ in range(rng.randint(1, 8)):
        at, length = rng.randrange(len(data) + 1), rng.randint(0, 12)
        pieces = [rng.choice(marks), rng.randbytes(length), rng.choice(samples)[-length:], b""]
        data[at : at + rng.randint(0, length)] = rng.choice(pieces) * rng.choice([1, 1, 1, 2, 40])
    return bytes(data)


def test_fuzzing_raises_only_the_codecs_error_and_cuts_do_not_matter():
    """XWEAVER_FUZZ_S makes it go on for that long."""
    rng, tried, decoded = random.Random(5), 0, 0
    until = time.monotonic() + float(os.environ.get("XWEAVER_FUZZ_S", 0))
    while tried < 1000 or time.monotonic() < until:
        data, tried = mutant(rng), tried + 1
        try:
            whole, cut = decode(data, len(data) + 1), decode(data, rng.choice([1, 2, 7, 50]))
        except OcsProtocolError:
            continue
        assert cut == whole, data
        decoded += sum(len(keywords(row)) + 1 for e in whole for row in getattr(e, "rows", ()))
    print(f"{tried} inputs")
    assert decoded > tried / 2
