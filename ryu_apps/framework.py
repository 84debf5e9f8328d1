"""Picks Ryu when it is installed, else os-ken. Import this before anything else.

`XWEAVER_FRAMEWORK=os-ken` picks os-ken even beside Ryu.
"""

import importlib
import importlib.util
import os
import warnings
from typing import Any

IS_RYU = os.environ.get("XWEAVER_FRAMEWORK") != "os-ken" and bool(importlib.util.find_spec("ryu"))
NAME = "Ryu" if IS_RYU else "os-ken"

if IS_RYU:
    with warnings.catch_warnings(action="ignore"):  # eventlet announces its own retirement
        import eventlet

        eventlet.monkey_patch()
        import eventlet.tpool
        import eventlet.wsgi

    from hybrid_dcn.base import green_threads

    green_threads.run_blocking = eventlet.tpool.execute
    eventlet.tpool.set_num_threads(2)

    # Ryu 4.34 imports a name that eventlet has since dropped.
    vars(eventlet.wsgi).setdefault("ALREADY_HANDLED", object())


def module(name: str) -> Any:
    return importlib.import_module(f"{'ryu' if IS_RYU else 'os_ken'}.{name}")


app_manager = module("base.app_manager")
controller = module("controller.controller")
handler = module("controller.handler")
ofp_event = module("controller.ofp_event")
ofproto = module("ofproto.ofproto_v1_3")
parser = module("ofproto.ofproto_v1_3_parser")
App: Any = app_manager.RyuApp if IS_RYU else app_manager.OSKenApp
CONF = module("cfg").CONF
