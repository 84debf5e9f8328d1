"""The REST API's telemetry and forecasts."""

from collections.abc import Mapping

from apiflask import APIBlueprint
from flask import Response, request

from hybrid_dcn.api.context import answers_with
from hybrid_dcn.telemetry.service import TelemetryService
from hybrid_dcn.telemetry.snapshot import ForecastPage, ForecastQuery, Selection


def telemetry_blueprint(service: TelemetryService) -> APIBlueprint:
    api = APIBlueprint("telemetry", __name__, url_prefix="/v1", tag="Telemetry")

    @api.get("/forecasts")
    @api.input(ForecastQuery, location="query", arg_name="query")
    @api.output(ForecastPage)
    def forecasts(query: ForecastQuery) -> ForecastPage:
        """Each series' forecast for the next periods, with its running errors"""
        return service.page(query)

    @api.get("/telemetry")
    def status() -> Mapping[str, object]:
        """What the receivers have taken and dropped, and how forecasting is doing"""
        return service.status()

    @api.get("/telemetry/samples.csv")
    @api.input(Selection, location="query", arg_name="selection")
    @api.doc(responses=answers_with("text/csv", "One sample a row"))
    def samples(selection: Selection) -> Response:
        """The stored samples"""
        return Response(service.export(selection), mimetype="text/csv")

    @api.post("/telemetry/collectd")
    @api.doc(responses={204: "Taken", 422: "An unknown sender, or a body that cannot be read"})
    def collectd() -> tuple[str, int]:
        """Take readings from collectd's write_http plugin, in its JSON format"""
        service.post(request.get_data(), request.remote_addr or "")
        return "", 204

    return api
