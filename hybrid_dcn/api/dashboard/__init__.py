"""The dashboard: the files beside this one, served as they are."""

from pathlib import Path

from apiflask import APIBlueprint
from flask import Response, abort

blueprint = APIBlueprint("dashboard", __name__, enable_openapi=False)

FOLDER = Path(__file__).parent
KINDS = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
ASSETS = {file.name: file for file in FOLDER.iterdir() if file.suffix in KINDS}


@blueprint.get("/")
def page() -> Response:
    return Response((FOLDER / "index.html").read_bytes(), mimetype="text/html")


@blueprint.get("/dashboard/<name>")
def asset(name: str) -> Response:
    file = ASSETS.get(name) or abort(404)
    return Response(file.read_bytes(), mimetype=KINDS[file.suffix])
