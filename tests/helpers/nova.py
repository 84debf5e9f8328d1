"""A loopback Keystone and Nova with the calls and the quirks that live migration involves."""

import logging
import threading
from contextlib import contextmanager

import yaml
from flask import Flask, request
from werkzeug.serving import make_server

TOKEN = "a-token"


class Nova:
    """`fate` is how the next migration goes: completed, error (after its 202), running, refused."""

    def __init__(self, homes):
        self.homes, self.fate, self.records = dict(homes), "completed", []
        self.locked, self.groups, self.disabled, self.down = set(), [], set(), False
        self.app = app = Flask(__name__)
        app.before_request(self._admit)
        app.post("/v3/auth/tokens")(self._token)
        app.get("/v2.1/", strict_slashes=False)(self._version)
        app.get("/v2.1/os-hypervisors/detail")(self._hypervisors)
        app.get("/v2.1/servers/detail")(self._servers)
        app.get("/v2.1/servers/id-<vm>")(self._server)
        app.get("/v2.1/os-server-groups")(self._groups)
        app.post("/v2.1/servers/id-<vm>/action")(self._migrate)
        app.get("/v2.1/os-migrations")(self._history)
        app.get("/v2.1/servers/id-<vm>/migrations")(self._in_progress)
        app.delete("/v2.1/servers/id-<vm>/migrations/<int:number>")(self._abort)

    def finish(self, status):
        record = self.records[-1]
        record["status"] = status
        if status == "completed":
            self.homes[record["instance_uuid"].removeprefix("id-")] = record["dest_compute"]

    def _admit(self):
        if self.down:
            return {"computeFault": {"code": 500, "message": "The database is away."}}, 500
        public = request.path.rstrip("/") in ("/v3/auth/tokens", "/v2.1")
        return None if public or request.headers.get("X-Auth-Token") == TOKEN else ("", 401)

    def _token(self):
        endpoint = {"interface": "public", "region": "one", "url": f"{request.host_url}v2.1"}
        token = {"expires_at": "2999-01-01T00:00:00Z", "project": {"id": "p"}, "user": {"id": "u"}}
        token["catalog"] = [{"type": "compute", "name": "nova", "endpoints": [endpoint]}]
        return {"token": token}, 201, {"X-Subject-Token": TOKEN}

    def _version(self):
        links = [{"rel": "self", "href": f"{request.host_url}v2.1/"}]
        span = {"min_version": "2.1", "version": "2.96"}
        return {"version": {"id": "v2.1", "status": "CURRENT", "links": links, **span}}

    @staticmethod
    def _microversion():
        return int(request.headers.get("OpenStack-API-Version", "2.1").rpartition(".")[2])

    def _hypervisors(self):
        size = (
            {"memory_mb": 32768, "vcpus": 2, "local_gb": 500} if self._microversion() < 88 else {}
        )
        return {
            "hypervisors": [
                {"id": f"node-{n}", "hypervisor_hostname": f"h{n}.example", "state": "up", **size}
                | {"service": {"host": f"h{n}"}}
                | {"status": "disabled" if f"h{n}" in self.disabled else "enabled"}
                for n in range(4)
            ]
        }

    def _running(self, vm):
        return [
            r for r in self.records if (r["instance_uuid"], r["status"]) == (f"id-{vm}", "running")
        ]

    def _server(self, vm):
        flavor = {"ram": 8192, "vcpus": 2, "disk": 40, "ephemeral": 0, "original_name": "m1"}
        return {
            "server": {
                "id": f"id-{vm}",
                "name": "twin",
                "status": "MIGRATING" if self._running(vm) else "ACTIVE",
                "image": "" if vm == "db" else {"id": "an-image"},
                "flavor": flavor if self._microversion() >= 47 else {"id": "1"},
                "locked": vm in self.locked,
                "OS-EXT-SRV-ATTR:host": self.homes[vm],
                "OS-EXT-SRV-ATTR:instance_name": vm,
                "OS-EXT-STS:task_state": "migrating" if self._running(vm) else None,
            }
        }

    def _servers(self):
        visible = self.homes if request.args.get("all_tenants") else ()
        return {"servers": [self._server(vm)["server"] for vm in visible]}

    def _groups(self):
        groups = [
            {"policy": kind, "members": [f"id-{v}" for v in vms]} for kind, vms in self.groups
        ]
        return {"server_groups": [group | {"id": str(n)} for n, group in enumerate(groups)]}

    def _migrate(self, vm):
        order = request.json["os-migrateLive"]
        assert order.keys() == {"host", "block_migration"}
        if self.fate == "refused":
            return {"badRequest": {"code": 400, "message": "No valid host was found."}}, 400
        number = len(self.records) + 1
        self.records.append(
            {"id": number, "instance_uuid": f"id-{vm}", "dest_compute": order["host"]}
            | {"created_at": f"2026-01-01T00:00:{number:02}", "migration_type": "live-migration"}
        )
        self.finish(self.fate)
        return "", 202

    def _history(self):
        wanted = request.args["instance_uuid"]
        return {"migrations": [r for r in self.records[::-1] if r["instance_uuid"] == wanted]}

    def _in_progress(self, vm):
        return {"migrations": self._running(vm)}

    def _abort(self, vm, number):
        assert self._microversion() >= 24 and self._running(vm)[0]["id"] == number
        self.finish("cancelled")
        return "", 202


@contextmanager
def serve_nova(homes, folder, monkeypatch):
    """The cloud `lab` in a clouds.yaml leads to it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    nova = Nova(homes)
    server = make_server("127.0.0.1", 0, nova.app, threaded=True)
    auth = {"auth_url": f"http://127.0.0.1:{server.port}/v3", "project_id": "p"}
    cloud = {"auth_type": "v3password", "auth": auth | {"user_id": "u", "password": "made-up"}}
    (folder / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {"lab": cloud}}))
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(folder / "clouds.yaml"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield nova
    finally:
        server.shutdown()
        server.server_close()
