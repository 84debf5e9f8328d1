"""A loopback Keystone and Nova with the calls and the quirks that live migration involves."""

import logging
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml
from flask import Flask, request
from werkzeug.serving import make_server

IN_PROGRESS = ("running", "post-migrating")


class Nova:
    """`fate` is the next migration's status after its 202; or refused (400), or busy (409)."""

    def __init__(self, homes):
        self.homes, self.fate, self.records = dict(homes), "completed", []
        self.locked, self.groups, self.disabled, self.down = set(), [], set(), False
        self.token, self.stopped, self.names = "a-token", set(), {}
        self.page = 3  # its max_limit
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
        return None if public or request.headers.get("X-Auth-Token") == self.token else ("", 401)

    def _token(self):
        endpoint = {"interface": "public", "region": "one", "url": f"{request.host_url}v2.1"}
        token = {"expires_at": "2999-01-01T00:00:00Z", "project": {"id": "p"}, "user": {"id": "u"}}
        token["catalog"] = [{"type": "compute", "name": "nova", "endpoints": [endpoint]}]
        return {"token": token}, 201, {"X-Subject-Token": self.token}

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
        nodes = [
            {"id": f"node-{n}", "hypervisor_hostname": f"h{n}.example", "state": "up", **size}
            | {"service": {"host": f"h{n}"}}
            | {"status": "disabled" if f"h{n}" in self.disabled else "enabled"}
            for n in range(4)
        ]
        return self._page("hypervisors", [node["id"] for node in nodes], nodes.__getitem__)

    def _page(self, kind, ids, describe):
        marker = request.args.get("marker")
        shown = range(ids.index(marker) + 1 if marker else 0, len(ids))[: self.page]
        body = {kind: [describe(at) for at in shown]}
        if len(shown) == self.page:
            query = urlencode(request.args.to_dict() | {"marker": ids[shown[-1]]})
            body[f"{kind}_links"] = [{"rel": "next", "href": f"{request.base_url}?{query}"}]
        return body

    def _running(self, vm):
        """Only the newest record moves a VM, and not one that a crash has left behind."""
        own = [record for record in self.records if record["instance_uuid"] == f"id-{vm}"]
        return [r for r in own[-1:] if r["status"] in IN_PROGRESS and not r.get("orphaned")]

    def _server(self, vm):
        if vm not in self.homes:
            return {"itemNotFound": {"code": 404, "message": "It could not be found."}}, 404
        flavor = {"ram": 8192, "vcpus": 2, "disk": 40, "ephemeral": 0, "swap": 0}
        at_rest = "SHUTOFF" if vm in self.stopped else "ACTIVE"
        return {
            "server": {
                "id": f"id-{vm}",
                "name": self.names.get(vm, "twin"),
                "status": "MIGRATING" if self._running(vm) else at_rest,
                "image": "" if vm == "db" else {"id": "an-image"},
                "flavor": flavor if self._microversion() >= 47 else {"id": "1"},
                "locked": vm in self.locked,
                "OS-EXT-SRV-ATTR:host": self.homes[vm],
                "OS-EXT-SRV-ATTR:instance_name": vm,
                "OS-EXT-STS:task_state": "migrating" if self._running(vm) else None,
            }
        }

    def _servers(self):
        vms = list(self.homes) if request.args.get("all_tenants") else []
        ids = [f"id-{vm}" for vm in vms]
        return self._page("servers", ids, lambda at: self._server(vms[at])["server"])

    def _groups(self):
        """These go by an offset, with no link to the next page."""
        assert self._microversion() >= 64 and "all_projects" in request.args
        groups = [
            {"policy": kind, "members": [f"id-{vm}" for vm in vms], "rules": rules}
            for kind, vms, rules in self.groups
        ]
        return {"server_groups": groups[int(request.args.get("offset", 0)) :][: self.page]}

    def _migrate(self, vm):
        order = request.json["os-migrateLive"]
        assert order.keys() == {"host", "block_migration"}
        if self.fate == "refused":
            return {"badRequest": {"code": 400, "message": "No valid host was found."}}, 400
        if self.fate == "busy":
            return {"conflictingRequest": {"code": 409, "message": "It is in task_state x."}}, 409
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
        if self.records[-1]["status"] != "running":
            return {"badRequest": {"code": 400, "message": "It cannot be aborted now."}}, 400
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
