"""The speaker's process, over real sockets."""

import queue
import socket
from contextlib import closing, contextmanager
from ipaddress import ip_address

import pytest
from helpers import bgp_wire as wire
from helpers.frr import bgp_lab

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.dataplane.bgp.encoding import encode
from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.runtime.bgp_speaker import BgpSpeaker

R0, R1 = "127.179.0.1", "127.179.0.2"


@contextmanager
def speaking(**settings):
    events, port = queue.Queue(), settings.setdefault("port", free_port())
    with closing(BgpSpeaker(bgp_lab(2, bgp=settings), events.put)) as speaker:
        speaker.start()
        yield speaker, port, lambda: events.get(timeout=30)


def test_a_session_from_its_opening_to_a_restart_of_the_speaker():
    with speaking() as (speaker, port, next_event), wire.call(R0, port) as router:
        router.sendall(wire.greeting(add_path=False))
        up = next_event()
        assert (up.router, up.asn, up.versions, up.add_path) == ("r0", wire.ASN, {4, 6}, False)
        router.sendall(wire.routes(["fd00::5/128"], med=7))
        assert next_event().changes == [("fd00::5/128", 7)]

        with wire.call("127.179.9.9", port) as stranger, wire.call(R1, port) as babbler:
            assert stranger.recv(1) == b"" and next_event() == m.Stranger("127.179.9.9", 0)
            babbler.sendall(b"GET / HTTP/1.1\r\n\r\n" * 9)
            assert (type(down := next_event()), down.router) == (m.SessionDown, "r1")

        hop = m.NextHop(5, ip_address("fd00::1").packed, 0)
        many = [(f"10.{n >> 8}.{n & 255}.0/24", hop) for n in range(60_000)]
        speaker.send(m.Update("r0", up.session - 1, many[:1]))  # of a session that has ended
        speaker.send(update := m.Update("r0", up.session, many))
        with router.makefile("rb") as stream:
            assert [wire.read(stream)[0] for _ in range(2)] == [1, 4]
            expected = encode(update, up)
            assert stream.read(len(expected)) == expected
            speaker.hang_up()
            assert stream.read() == b""  # a NOTIFICATION would make the router drop our routes
        assert type(next_event()) is m.SessionDown


def test_only_the_right_password_opens_a_session(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfabc123\r\n")  # as Notepad saves it
    with speaking(password_file=str(tmp_path / "key")) as (_, port, next_event):
        for wrong in None, "abc124":
            with pytest.raises(TimeoutError):
                wire.call(R0, port, wrong, timeout_s=0.2)
        with wire.call(R0, port, "abc123") as router:
            router.sendall(wire.greeting())
            assert next_event().add_path


def test_a_taken_port_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="BGP cannot listen"),
        speaking(port=taken.getsockname()[1]),
    ):
        pass


def test_no_message_is_longer_than_bgp_allows():
    session = m.SessionUp("r0", 1, wire.ASN, frozenset({6}), True, True)
    hop = m.NextHop(5, bytes(16), 256)
    data = encode(m.Update("r0", 1, [(f"fd00::{n:x}/128", hop) for n in range(999)]), session)
    while data:
        assert (length := int.from_bytes(data[16:18])) <= 4096
        data = data[length:]
