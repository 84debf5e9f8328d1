from collections import Counter

import pytest

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.telemetry.collectd import Reading
from hybrid_dcn.telemetry.usage import Usage
from topologies.telemetry import Telemetry

CPU, IO = SeriesKey("cpu", "vm"), SeriesKey("io", "vm")
EPOCH = 6_000_000  # the start of period 100,000


class Site:
    """Times are seconds from the start of period 0. Periods close 15 s after their end."""

    def __init__(self):
        self.counts, self.periods = Counter(), []
        self.usage = Usage(Telemetry(), self.counts)

    def send(self, now_s, name, *values, stamp_s=None, host="vm"):
        self.until(now_s)
        stamp_s = now_s if stamp_s is None else stamp_s
        self.usage.add([Reading(host, *name.split("/"), EPOCH + stamp_s, values)], EPOCH + now_s)

    def until(self, now_s):
        while 60 * len(self.periods) + 75 <= now_s:
            self.periods.append(self.usage.close(100_000 + len(self.periods), EPOCH + now_s))
        return self.periods

    def series(self, key, periods):
        return [samples.get(key) for samples in self.until(60 * periods + 15)]


@pytest.fixture
def site():
    return Site()


@pytest.mark.parametrize(
    ("name", "cores"),
    [
        ("cpu/{}/cpu/idle", lambda t: (90 * t, 50 * t)),
        ("cpu/{}/percent/idle", lambda t: (90.0, 50.0)),
        ("cpu/{}/percent/active", lambda t: (10.0, 50.0)),
        ("virt//virt_vcpu/{}", lambda t: (1e8 * t, 5e8 * t)),
    ],
)
def test_cpu_is_the_mean_of_the_cores_however_it_is_reported(site, name, cores):
    for t in range(0, 60, 5):
        for core, value in enumerate(cores(t)):
            site.send(t, name.format(core), value)
    assert site.series(CPU, 1) == [pytest.approx(30)]


def test_waiting_for_a_disk_is_not_cpu_load(site):
    for t in range(0, 60, 5):
        for core in "01":
            site.send(t, f"cpu/{core}/cpu/idle", 10 * t)
            site.send(t, f"cpu/{core}/cpu/wait", 85 * t)
    assert site.series(CPU, 1) == [pytest.approx(5)]


def test_vms_that_report_under_their_hypervisors_name_are_told_apart(site):
    for t in range(0, 60, 5):
        site.send(t, "virt/vm/virt_vcpu/0", 1e8 * t, host="h0")
        site.send(t, "virt/other/virt_vcpu/0", 9e8 * t, host="h0")
    assert site.until(75) == [pytest.approx({CPU: 10, SeriesKey("cpu", "other"): 90})]


def test_a_guests_wrong_clock_does_not_shift_its_hypervisors_readings(site):
    for t in range(2, 180, 5):
        site.send(t, "cpu//percent/active", 10.0, stamp_s=t + 3600)
        site.send(t, "virt//disk_octets/vda", 100 * t, 0)
    assert site.series(IO, 3) == [100] * 3


def test_io_counts_each_byte_once(site):
    for t in range(0, 60, 5):
        for device in "sda", "sda1", "dm-0", "nvme0n1", "nvme0n1p2", "loop3":
            site.send(t, f"disk/{device}/disk_octets/", 100 * t, 400 * t)
        site.send(t, "virt//disk_octets/vda", 200 * t, 800 * t)
    assert site.series(IO, 1) == [1000]


def test_silence_is_missing_and_not_zero(site):
    for t in [*range(0, 60, 5), *range(120, 180, 5)]:
        site.send(t, "cpu//percent/active", 0.0)
    assert site.series(CPU, 3) == [0, None, 0]


def test_a_missing_disk_does_not_lower_the_sum(site):
    for t in range(0, 120, 5):
        for device in ("sda", "sdb") if t < 60 else ("sda",):
            site.send(t, f"disk/{device}/disk_octets/", 10 * t, 0)
    assert site.series(IO, 2) == [20, None]


def test_a_late_reading_joins_its_own_period_until_that_closes(site):
    site.send(10, "cpu//percent/active", 10.0)
    site.send(65, "cpu//percent/active", 30.0, stamp_s=55)
    site.send(80, "cpu//percent/active", 90.0, stamp_s=58)
    assert site.series(CPU, 2) == [20, None]
    assert site.counts["readings_late"] == 1


def test_repeats_count_once(site):
    site.send(10, "cpu//percent/active", 10.0)
    for now_s in 20, 21, 22:
        site.send(now_s, "cpu//percent/active", 30.0, stamp_s=20)
    assert site.series(CPU, 1) == [20]
    assert site.counts["readings_repeated"] == 2


@pytest.mark.parametrize("jump", [-5000, 2**62])
def test_a_counter_that_resets_or_leaps_makes_no_spike(site, jump):
    for t in range(0, 60, 5):
        site.send(t, "disk/sda/disk_octets/", 5000 + 1024 * t + (jump - 30_000) * (t >= 30), 0)
    assert site.series(IO, 1) == [pytest.approx(1024, rel=0.05)]
    assert site.counts["counter_resets"] == 1


@pytest.mark.parametrize("skew_s", [-86_400, -40, 40, 3600])
def test_a_wrong_clock_changes_nothing(site, skew_s):
    for t in range(2, 180, 5):
        site.send(t, "cpu//percent/active", 10.0 * (t // 60), stamp_s=t + skew_s)
    assert site.series(CPU, 3) == [0, 10, 20]


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_a_clock_that_is_set_costs_at_most_a_period_or_two(site, step_s):
    for t in range(2, 360, 5):
        site.send(t, "disk/sda/disk_octets/", 100 * t, 0, stamp_s=t + step_s * (t > 60))
    rates = site.series(IO, 6)
    assert set(rates) <= {100, None}
    assert rates[3:] == [100] * 3


@pytest.mark.parametrize("host", ["", "a\nb", "x" * 200])
def test_a_vm_needs_a_usable_name(site, host):
    site.send(1, "cpu//percent/active", 5.0, host=host)
    assert site.until(75) == [{}]
    assert site.counts["readings_refused"] == 1
