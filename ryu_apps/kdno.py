"""KD-NO's VM orchestration: `ryu-manager ryu_apps/xweaver.py ryu_apps/kdno.py`."""

from __future__ import annotations

from ryu_apps import framework  # isort: skip

import logging

from hybrid_dcn.api.orchestration import orchestration_blueprint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.runtime.orchestration import OrchestrationService
from ryu_apps import main_thread

log = logging.getLogger("kdno")


class KdNo(framework.App):
    """Runs the orchestration service. It makes circuits and steers through the xWeaver app."""

    OFP_VERSIONS = (framework.ofproto.OFP_VERSION,)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.name = "kdno"
        self._service: OrchestrationService | None = None

    def start(self) -> None:
        super().start()
        xweaver = framework.app_manager.lookup_service_brick("xweaver")
        if xweaver is None:
            raise InputError("ryu_apps/kdno.py runs beside ryu_apps/xweaver.py; name both")
        self._service = OrchestrationService(xweaver.runtime)
        xweaver.api.app.register_blueprint(orchestration_blueprint(self._service))
        xweaver.runtime.watchers.append(self._service.problems)
        self._service.start(on_mistake=main_thread.stop)
        status = self._service.status()
        manner = "moves VMs" if status.acting else "only advises about VMs"
        log.info("KD-NO %s, through %s", manner, status.driver)

    def close(self) -> None:
        if self._service:
            self._service.close()
