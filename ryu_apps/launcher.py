"""`ryu-manager`: starts any Ryu or os-ken apps, with Ryu's usual flags."""

from __future__ import annotations

from ryu_apps import framework  # isort: skip

import gc
import logging
import os
import signal
import sys
import threading
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.text import LOG_TIME
from ryu_apps import listener, main_thread
from ryu_apps.framework import CONF, module
from topologies import FabricError

LOOPBACK = "127.0.0.1"


def main() -> None:
    manager = framework.app_manager.AppManager.get_instance()
    _configure()
    # A large fabric's tables are a million lasting objects, so sweep them seldom.
    gc.set_threshold(20_000, 20, 1000)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: main_thread.stop())
    framework.controller.OpenFlowController.server_loop = listener.server_loop
    try:
        _start(manager)
    except (InputError, FabricError) as mistake:
        main_thread.stop(mistake)
    except Exception:
        logging.exception("an app failed to start")
        os._exit(1)
    code = main_thread.wait()
    closing = threading.Thread(target=manager.close, daemon=True)
    closing.start()
    closing.join(5)
    logging.shutdown()
    os._exit(code)  # os-ken's threads cannot be stopped


def _configure() -> None:
    cfg, logs = module("cfg"), module("log")
    module("flags")
    options = [
        cfg.ListOpt("app-lists", default=[], help="apps to run"),
        cfg.MultiStrOpt("app", positional=True, required=False, default=[], help="an app to run"),
        cfg.StrOpt("pid-file", help="write the process id here"),
        cfg.StrOpt("user-flags", help="a Python file that registers more flags"),
        cfg.BoolOpt("enable-debugger", default=False, help="accepted, and has no effect"),
        cfg.StrOpt("wsapi-cert", help="certificate for serving the REST API over TLS"),
        cfg.StrOpt("wsapi-privkey", help="its private key, if in a file of its own"),
    ]
    module("topology.switches")  # it registers --observe-links
    if framework.IS_RYU:
        module("app.wsgi")
    else:
        options += [cfg.StrOpt("wsapi-host"), cfg.IntOpt("wsapi-port", default=8080)]
    CONF.register_cli_opts(options)
    CONF.set_default("ofp_listen_host", LOOPBACK)
    CONF.set_default("wsapi_host", LOOPBACK)
    CONF.set_default("echo_request_interval", 3.0)
    CONF.set_default("maximum_unreplied_echo_requests", 4)
    if "--user-flags" in sys.argv[:-1]:
        module("utils").import_module(sys.argv[sys.argv.index("--user-flags") + 1])
    CONF(project="ryu", version=f"xWeaver {version('xweaver')} on {framework.NAME}")
    logs.init_log()
    for handler in logging.getLogger().handlers:
        if not handler.formatter:  # a --log-config-file has its own
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", LOG_TIME))
    if CONF.pid_file:
        Path(CONF.pid_file).write_text(str(os.getpid()))


def _start(manager: Any) -> None:
    names = [name for names in CONF.app_lists + CONF.app for name in names.split(",")]
    for name in names:
        if not (Path(name).is_file() or _is_module(name)):
            raise InputError(f"{name}: there is no such file or module")
    manager.load_apps(names or [framework.controller.__package__ + ".ofp_handler"])
    manager.instantiate_apps(**manager.create_contexts())
    # xWeaver's own server also serves other apps' pages; without it, Ryu's does.
    if framework.IS_RYU and "xweaver" not in manager.applications:
        server = module("app.wsgi").start_service(manager)
        if server:
            threading.Thread(target=server, daemon=True).start()


def _is_module(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except (ImportError, ValueError):
        return False


if __name__ == "__main__":
    main()
