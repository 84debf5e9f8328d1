"""The xWeaver controller: `ryu-manager ryu_apps/xweaver.py`."""

from __future__ import annotations

from ryu_apps import framework  # isort: skip

import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from hybrid_dcn.api.server import ApiServer
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.dataplane.interface import DeviceEvent
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.runtime.runtime import Runtime
from ryu_apps import decoding, main_thread
from ryu_apps import framework_types as of
from ryu_apps.channel import Datapaths
from ryu_apps.framework import CONF, ofp_event, ofproto
from topologies import FabricError
from topologies.file import DEMO_FABRIC

log = logging.getLogger("xweaver")

on = framework.handler.set_ev_cls
CONFIG, MAIN = framework.handler.CONFIG_DISPATCHER, framework.handler.MAIN_DISPATCHER
DEAD = framework.handler.DEAD_DISPATCHER
MULTIPART_REPLIES = [
    getattr(ofp_event, f"EventOFP{name}StatsReply")
    for name in (
        "Flow",
        "Group",
        "GroupDesc",
        "PortDesc",
        "Port",
        "Desc",
        "GroupFeatures",
        "MeterFeatures",
    )
]


class XWeaver(framework.App):
    """Passes the framework's events to the runtime, and the runtime's messages to the switches."""

    OFP_VERSIONS = (ofproto.OFP_VERSION,)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.name = "xweaver"
        decoding.read_long_replies_quickly()
        self._datapaths = Datapaths()
        self._fabric_file = os.environ.get("XWEAVER_FABRIC")
        self.runtime = Runtime(Path(self._fabric_file or DEMO_FABRIC).absolute(), self._datapaths)
        control = self.runtime.snapshots.latest.fabric.control
        CONF.set_default("ofp_listen_host", control.openflow_host)
        CONF.set_default("wsapi_host", control.api_host)
        tls = CONF.wsapi_cert, CONF.wsapi_privkey
        self.api = ApiServer(self.runtime, CONF.wsapi_host, CONF.wsapi_port, *tls)

    def start(self) -> None:
        super().start()
        self.runtime.start(on_mistake=main_thread.stop)
        others = framework.app_manager.AppManager.get_instance().contexts.get("wsgi")
        main_thread.defer(lambda: self.api.start(others))  # after every app has added its routes
        signal.signal(signal.SIGHUP, lambda *_: main_thread.defer(self._reload))
        fabric, mode = self.runtime.snapshots.latest.fabric, self.runtime.snapshots.latest.mode
        log.info("xWeaver runs the fabric %r on %s, in mode %s", fabric.name, framework.NAME, mode)
        log.info("The dashboard and the REST API are at %s", self.api.url)
        if not self._fabric_file:
            port = CONF.ofp_tcp_listen_port or 6653
            log.info(
                "This is the built-in demo fabric; XWEAVER_FABRIC names your own. Next, in another "
                "terminal:\n  sudo %s emulate --controller 127.0.0.1:%d --workload hot-spots",
                Path(sys.executable).with_name("xweaver"),  # sudo has a PATH of its own
                port,
            )

    def close(self) -> None:
        self.api.history.close()
        self.runtime.close()

    def _reload(self) -> None:
        try:
            self.runtime.reload()
            self.api.history.note("order", "reloaded the fabric file", "SIGHUP")
        except (InputError, FabricError, RunError) as error:
            log.error("nothing was reloaded: %s", error)

    @on(ofp_event.EventOFPSwitchFeatures, CONFIG)
    def _on_features(self, event: of.Event[of.SwitchFeatures]) -> None:
        event.msg.datapath.tables = event.msg.n_tables

    @on(ofp_event.EventOFPStateChange, [MAIN, DEAD])
    def _on_state(self, event: of.StateChange) -> None:
        datapath = event.datapath
        if event.state == MAIN and self._datapaths.add(datapath):
            self.runtime.post(m.Connected(datapath.id, datapath.tables))
        elif event.state == DEAD and self._datapaths.has(datapath):
            self._datapaths.remove(datapath)
            self.runtime.post(m.Disconnected(datapath.id))

    @on(MULTIPART_REPLIES, MAIN)
    def _on_reply(self, event: of.Event[of.MultipartReply]) -> None:
        reply = event.msg
        if reply.xid in m.OUR_XIDS:
            more = bool(reply.flags & ofproto.OFPMPF_REPLY_MORE)
            self._post(reply, m.Reply, reply.xid, decoding.items_of(reply), more)

    @on(ofp_event.EventOFPBarrierReply, MAIN)
    def _on_barrier(self, event: of.Event[of.Message]) -> None:
        self._post(event.msg, m.Reply, event.msg.xid)

    @on(ofp_event.EventOFPRoleReply, MAIN)
    def _on_role(self, event: of.Event[of.RoleReply]) -> None:
        self._post(event.msg, m.Reply, event.msg.xid, [event.msg.generation_id])

    @on(ofp_event.EventOFPErrorMsg, MAIN)
    def _on_error(self, event: of.Event[of.Error]) -> None:
        self._post(event.msg, m.Refused, event.msg.xid, decoding.error_text(event.msg))

    @on(ofp_event.EventOFPPortStatus, MAIN)
    def _on_port(self, event: of.Event[of.PortStatus]) -> None:
        deleted = event.msg.reason == ofproto.OFPPR_DELETE
        self._post(event.msg, m.PortChanged, decoding.port_state(event.msg.desc, deleted))

    @on(ofp_event.EventOFPPacketIn, MAIN)
    def _on_packet(self, event: of.Event[of.PacketIn]) -> None:
        packet = event.msg
        self._post(packet, m.PacketIn, packet.match["in_port"], bytes(packet.data))

    def _post(self, message: of.Message, kind: Callable[..., DeviceEvent], *fields: object) -> None:
        if self._datapaths.has(message.datapath):
            self.runtime.post(kind(message.datapath.id, *fields))
