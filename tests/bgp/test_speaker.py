"""The speaker's process, over real sockets."""

import queue
from contextlib import closing, contextmanager
from ipaddress import ip_address

from helpers import bgp_wire as wire
from helpers.frr import bgp_lab

from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.dataplane.bgp.encoding import encode
from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.runtime.bgp_speaker import BgpSpeaker

R0, R1 = "127.179.0.1", "127.179.0.2"


@contextmanager
def speaking(port, **settings):
    """Gives the speaker, and a function that waits for a router's next event of some kind."""
    events = queue.Queue()

    def next_event(kind, router="r0"):
        while not (isinstance(event := events.get(timeout=30), kind) and event.router == router):
            pass
        return event

    fabric = bgp_lab(2, bgp={"emulation_port": port, **settings})
    with closing(BgpSpeaker(fabric, events.put)) as speaker:
        speaker.start()
        speaker.send(m.Connect())
        yield speaker, next_event


def test_a_session_from_its_opening_to_the_speakers_death():
    port = free_port()
    with speaking(port) as (speaker, next_event), wire.listen(R0, port) as listener:
        assert "refused" in next_event(m.SessionDown, "r1").reason
        with wire.answer(listener) as babbler:
            babbler.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "notification sent" in next_event(m.SessionDown).reason
        with wire.answer(listener) as router, router.makefile("rb") as stream:
            router.sendall(wire.greeting(add_path=False))
            up = next_event(m.SessionUp)
            assert (up.asn, up.versions, up.add_path) == (wire.ASN, {4, 6}, False)
            router.sendall(wire.routes(["fd00::5/128"], med=7))
            assert next_event(m.BestRoutes).changes == [("fd00::5/128", 7)]

            hop = m.NextHop(5, ip_address("fd00::1").packed, 0)
            many = [(f"10.{n >> 8}.{n & 255}.0/24", hop) for n in range(9000)]
            speaker.send(m.Update("r0", up.session - 1, many[:1]))  # of a session that has ended
            speaker.send(update := m.Update("r0", up.session, many))
            assert [wire.read(stream)[0] for _ in range(2)] == [1, 4]
            expected = encode(update, up)
            assert stream.read(len(expected)) == expected
            speaker._running[0].kill()
            assert stream.read() == b""  # a NOTIFICATION would make the router drop our routes
            assert next_event(m.SessionDown).session == up.session
        wire.answer(listener).close()


def test_only_the_right_password_opens_a_session(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfabc123\r\n")  # as Notepad saves it
    port = free_port()
    with (
        wire.listen(R0, port, "abc123") as listener,
        wire.listen(R1, port, "abc124"),
        speaking(port, password_file=str(tmp_path / "key")) as (_, next_event),
        wire.answer(listener) as router,
    ):
        router.sendall(wire.greeting())
        assert next_event(m.SessionUp).add_path
        assert "password" in next_event(m.SessionDown, "r1").reason


def test_no_message_is_longer_than_bgp_allows():
    session = m.SessionUp("r0", 1, wire.ASN, frozenset({6}), True, True)
    hop = m.NextHop(5, bytes(16), 256)
    data = encode(m.Update("r0", 1, [(f"fd00::{n:x}/128", hop) for n in range(999)]), session)
    while data:
        length = int.from_bytes(data[16:18])
        assert 19 <= length <= 4096
        data = data[length:]
