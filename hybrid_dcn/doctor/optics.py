"""The optical switches, each read once through its driver."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from pathlib import Path

from hybrid_dcn.base.text import some
from hybrid_dcn.doctor.finding import Finding
from ocs_drivers import Health, Light, SharedSwitch, Transceiver, errors, open_driver
from topologies import Fabric, Ocs

WEAK_DBM = -20.0  # far below what any data-centre transceiver launches
MOST_LOSS_DB = 4.0
REMEDIES = {
    errors.OcsLoginError: "correct the URL's user or the password before trying again",
    errors.OcsUsageError: "correct that, in the fabric file's `ocs` section or the environment",
    errors.OcsProtocolError: "check that the URL's scheme and port are this switch's dialect",
    errors.OcsRefused: "give this user the right to read the switch's connections",
}
UNREACHED = "check the URL's host and port, and that TL1 or REST is turned on in the switch"


def examine(fabric: Fabric) -> Iterator[Finding]:
    for name, ocs in fabric.ocs.items():
        title = f"optical switch {name}"
        if not ocs.url:
            remedy = "that suits planning and emulation; for a real one, add its `url`"
            yield Finding("warning", f"{title} has no url, so it was not tested", remedy)
            continue
        try:
            light, health = _read(ocs.url, ocs)
        except errors.OcsError as error:
            yield Finding("fault", f"{title}: {error}", REMEDIES.get(type(error), UNREACHED))
            continue
        lit = f"{len(light.circuits)} circuits among them"
        yield Finding("ok", f"{title} answers, and has our {len(ocs.ports)} ports, with {lit}")
        yield from _troubles(title, light, health)
        if ocs.password_file and Path(ocs.password_file).stat().st_mode & stat.S_IROTH:
            text = f"every user can read {ocs.password_file}"
            yield Finding("warning", text, "give it mode 600 with chmod")


def _read(url: str, ocs: Ocs) -> tuple[Light, Health]:
    ports = {str(port): Transceiver(fibres.tx, fibres.rx) for port, fibres in ocs.ports.items()}
    with open_driver(
        url, password_file=ocs.password_file, ca_file=ocs.ca_file, timeout_s=ocs.timeout_s
    ) as driver:
        switch = SharedSwitch(driver, ports)
        return switch.read(), switch.health()


def _troubles(title: str, light: Light, health: Health) -> Iterator[Finding]:
    if light.blocked:
        text = f"{title}: patched to ports that are not ours: {some(sorted(light.blocked))}"
        remedy = "`xweaver ocs URL list` shows to which; have those patches removed"
        yield Finding("fault", text, remedy)
    for alarm in health.alarms:
        text = f"{title}: {alarm.severity} alarm on {alarm.port or 'the switch'}: {alarm.text}"
        yield Finding(
            "warning", text, "see the switch's manual; `xweaver drain PORT` avoids a port"
        )
    sent = {port: power.in_dbm for port, power in health.power.items() if power.in_dbm is not None}
    if weak := [f"{port} ({dbm:g} dBm)" for port, dbm in sent.items() if dbm < WEAK_DBM]:
        remedy = "turn the port on, clean the connector, and see that tx and rx are not swapped"
        yield Finding("warning", f"{title}: little or no light comes from {some(weak)}", remedy)
    for a, b in (way for ends in sorted(map(sorted, light.circuits)) for way in (ends, ends[::-1])):
        out_dbm = health.power[b].out_dbm if b in health.power else None
        if out_dbm is None or sent.get(a, WEAK_DBM) <= WEAK_DBM:
            continue
        if sent[a] - out_dbm > MOST_LOSS_DB:
            text = f"{title} loses {sent[a] - out_dbm:.1f} dB from {a} to {b}"
            yield Finding("warning", text, "clean both connectors, or move to other optical ports")
