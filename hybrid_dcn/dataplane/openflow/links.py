"""Which fixed links work. One fails at once, and is trusted again slowly."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.dataplane.openflow.cabling import Cabling
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric, Link, Port

log = logging.getLogger(__name__)

FIRST_TRIAL_S = 1.0
LONGEST_TRIAL_S = 60.0


@dataclass
class _Trouble:
    trial_s: float
    failed: bool = True
    trusted_at: float = math.inf


class Links:
    def __init__(self, fabric: Fabric, clock: Clock, switches: Switches, cabling: Cabling) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._cabling = cabling
        self._troubles: dict[Link, _Trouble] = {}
        self.failed: frozenset[Port] = frozenset()
        self.on_trial: frozenset[Port] = frozenset()  # used only for want of another
        self.gone: frozenset[str] = frozenset()  # disconnected, with no light on any fixed link
        self.down: frozenset[Port] = frozenset()  # `failed`, and the optical ports of those gone
        self.circuits: Wiring = frozenset()  # that stand in for fixed links, with no spines
        self.wake_at = math.inf

    def problems(self) -> dict[Link, str]:
        down = {link: "is down" for link in self._fabric.links if link.a in self.failed}
        return down | self._cabling.problems

    def review(self, programmed: Callable[[str], bool]) -> None:
        now = self._clock.now
        for link in self._fabric.links:
            ends = [port for port in (link.a, link.b) if self._fabric.nodes[port.switch].managed]
            trouble = self._troubles.get(link)
            if any(map(self._switches.is_down, ends)) or link in self._cabling.miswired:
                if not (trouble and trouble.failed):
                    log.warning("the link %s - %s is down", link.a, link.b)
                    again = trouble and now < trouble.trusted_at + LONGEST_TRIAL_S
                    trial_s = 2 * trouble.trial_s if trouble and again else FIRST_TRIAL_S
                    self._troubles[link] = _Trouble(min(trial_s, LONGEST_TRIAL_S))
            elif trouble and trouble.failed and all(programmed(port.switch) for port in ends):
                log.info("the link %s - %s is back", link.a, link.b)
                trouble.failed, trouble.trusted_at = False, now + trouble.trial_s
        failed = [link for link, trouble in self._troubles.items() if trouble.failed]
        on_trial = {k: t for k, t in self._troubles.items() if not t.failed and t.trusted_at > now}
        self.failed = frozenset(port for link in failed for port in (link.a, link.b))
        doubted = (on_trial.keys() | self._cabling.problems) - set(failed)
        self.on_trial = frozenset(port for link in doubted for port in (link.a, link.b))
        self.wake_at = min((trouble.trusted_at for trouble in on_trial.values()), default=math.inf)
        linked = {
            p.switch for k in self._fabric.links if k.a not in self.failed for p in (k.a, k.b)
        }
        lit = (ends for ends in self.circuits if not any(map(self._switches.is_down, ends)))
        linked |= {port.switch for ends in lit for port in ends}
        self.gone = frozenset(self._switches.names.values()) - linked - set(self._switches.online)
        self.down = self.failed | {p for p in self._fabric.circuit_ports if p.switch in self.gone}
