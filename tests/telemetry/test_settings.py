import pytest
from pydantic import ValidationError

from topologies.telemetry import Telemetry


def test_by_default_only_this_machine_is_heard():
    for listener in Telemetry().collectd, Telemetry().sflow:
        assert listener.host.is_loopback
        assert all(network.is_loopback for network in listener.senders)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"levels": {"cpu": [50, 10]}}, "above the one before"),
        ({"vms": {"a": "10.0.0.1", "b": ["10.0.0.1"]}}, "both a and b"),
        ({"period_s": 1}, "day_s must be"),
        ({"retention_s": 60}, "twice period_s"),
        ({"sflow": {"agents": {"10.0.0.1": {"rack": "r0"}}}}, "either host_ifindexes"),
        ({"collectd": {"sender": "10.0.0.0/8"}}, "Extra inputs"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Telemetry(**settings)
