import hmac
import math
from ipaddress import ip_address

import pytest
from helpers import datagrams as wire
from helpers.telemetry_fuzz import fuzz

from hybrid_dcn.domain.vm_series import MalformedError
from hybrid_dcn.telemetry import collectd, sflow

READINGS = {"cpu//percent/active": [12.5], "disk/vda/disk_octets/": [4096, 8192]}
EXPECTED = [
    ("vm", "cpu", "", "percent", "active", 1700000000.5, (12.5,)),
    ("vm", "disk", "vda", "disk_octets", "", 1700000000.5, (4096, 8192)),
]


def test_both_of_collectds_formats_give_the_same_readings():
    assert collectd.parse_datagram(wire.collectd_datagram("vm", 1700000000.5, READINGS)) == EXPECTED
    assert collectd.parse_post(wire.collectd_post("vm", 1700000000.5, READINGS)) == EXPECTED


def test_a_null_gauge_is_not_zero():
    (reading,) = collectd.parse_post(wire.collectd_post("vm", 1, {"cpu//percent/active": [None]}))
    assert math.isnan(reading.values[0])


def test_rates_posted_as_totals_are_refused_with_the_cure():
    with pytest.raises(MalformedError, match="StoreRates false"):
        collectd.parse_post(wire.collectd_post("vm", 1, {"cpu/0/cpu/idle": [99.97]}))


def test_with_a_password_only_signed_datagrams_pass():
    plain = wire.collectd_datagram("vm", 1700000000.5, READINGS)
    signature = hmac.digest(b"secret", b"user" + plain, "sha256")
    signed = wire.collectd_part(0x200, signature + b"user") + plain
    assert collectd.parse_datagram(signed, b"secret") == EXPECTED
    for data, password in (plain, b"secret"), (signed, b"other"), (signed[:-1] + b"\1", b"secret"):
        with pytest.raises(MalformedError, match="not signed"):
            collectd.parse_datagram(data, password)


def test_an_encrypted_datagram_needs_the_password_and_every_byte():
    sealed = wire.collectd_encrypted(
        wire.collectd_datagram("vm", 1700000000.5, READINGS), b"secret"
    )
    assert collectd.parse_datagram(sealed, b"secret") == EXPECTED
    cut = [(sealed[:length], b"secret") for length in range(len(sealed))]
    for data, password in (sealed, None), (sealed, b"other"), *cut:
        with pytest.raises(MalformedError, match="password"):
            collectd.parse_datagram(data, password)


def test_another_plugins_odd_name_costs_no_reading():
    data = wire.collectd_datagram("vm", 1700000000.5, {"df/caf?/df/": [1.0]} | READINGS)
    assert collectd.parse_datagram(data.replace(b"caf?", b"caf\xe9"))[1:] == EXPECTED


def test_an_sflow_agent_may_have_no_address():
    named = wire.sflow_datagram(9, [wire.port_sample(7, 1, 3)])
    assert sflow.parse_datagram(named[:4] + bytes(4) + named[12:]).ports == [(7, 1, 3)]


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("ends", [("10.0.0.1", "10.0.1.1"), ("fd00::1", "fd00::2")])
def test_sflow_in_every_layout(expanded, ends):
    samples = [
        wire.vendor_sample(),
        wire.flow_sample(7, wire.frame(*ends, vlans=2), 1514, 64, expanded),
        wire.flow_sample(7, bytes(12) + b"\x08\x06" + bytes(28), expanded=expanded),  # ARP
        wire.flow_sample(7, wire.frame(*ends), expanded=expanded, sampled_leaving=8),
        wire.port_sample(7, 2**63, 3, expanded),
    ]
    datagram = sflow.parse_datagram(wire.sflow_datagram(9, samples, agent=ends[0]))
    source, destination = (ip_address(end).packed for end in ends)
    assert (datagram.agent, datagram.sequence) == (source, 9)
    assert datagram.packets == [sflow.Packet(7, source, destination, 1514, 64)]
    assert datagram.ports == [(7, 2**63, 3)]


def test_an_sflow_datagram_cut_anywhere_is_refused():
    whole = wire.sflow_datagram(1, [wire.flow_sample(7, wire.frame("10.0.0.1", "10.0.1.1"))])
    for length in range(len(whole)):
        with pytest.raises(MalformedError):
            sflow.parse_datagram(whole[:length])


@pytest.mark.parametrize("parser", ["sflow", "collectd", "post"])
def test_fuzzing_raises_only_the_parsers_own_error(parser):
    outcomes = fuzz(parser, steps=4000)
    assert min(outcomes["taken"], outcomes["refused"]) > 100
