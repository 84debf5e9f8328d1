"""The dashboard's VM panel, on a live KD-NO run with Nova."""

from contextlib import closing

import pytest
from helpers.browser import assert_accessible, chromium, dashboard, needs_chromium
from helpers.kdno_site import SECTION, TELEMETRY, steady_forecast
from helpers.serving import served
from helpers.waiting import eventually
from playwright.sync_api import expect

from hybrid_dcn.api import app
from hybrid_dcn.api.orchestration import orchestration_blueprint
from hybrid_dcn.runtime.orchestration import OrchestrationService
from hybrid_dcn.telemetry.snapshot import ForecastPage, SeriesForecast

pytestmark = needs_chromium


def test_an_operator_sees_an_overload_and_approves_the_move(nova, tmp_path, monkeypatch):
    services = []

    def with_kdno(runtime, *arguments, **options):
        """As ryu_apps/kdno.py does, before the first request."""
        services.append(OrchestrationService(runtime))
        made = app.make_app(runtime, *arguments, **options)
        made.register_blueprint(orchestration_blueprint(services[0]))
        return made

    monkeypatch.setattr("hybrid_dcn.api.server.make_app", with_kdno)
    section = SECTION | {"cycle_s": 8}
    series = SeriesForecast.model_construct(
        metric="cpu", vm="db", unit="percent", latest=40, median=[55], upper=[70], method=["lstm"]
    )
    with served(tmp_path, telemetry=TELEMETRY, orchestration=section) as lab, closing(services[0]):
        telemetry = lab.simulation.runtime.telemetry
        telemetry.close()
        telemetry.snapshot = steady_forecast
        telemetry.page = lambda _: ForecastPage(start_s=0, period_s=60, total=1, series=[series])
        services[0].start(on_mistake=pytest.fail)
        with chromium() as browser, dashboard(browser, lab.url, lab.token) as page:
            panel = page.locator("#vms-section")
            expect(panel).to_contain_text("Advice: move web from h0 to ")
            expect(panel.locator("#vms .chip.bad")).to_contain_text(["overloaded"] * 2)
            expect(page.locator("#forecasts tbody")).to_contain_text("40%55%70%lstm")
            assert not nova.records

            def approved():
                """A later decision may replace the one shown; the page must then say so."""
                with page.expect_response("**/orchestration/approve") as answer:
                    panel.get_by_role("button", name="Approve moves").click()
                expect(panel.locator(".outcome")).to_contain_text(
                    "Done" if answer.value.ok else "Not"
                )
                return answer.value.ok

            eventually(approved)
            expect(panel.locator("#migrations tr", has_text="dashboard at")).to_contain_text("done")
            home = panel.locator("#vms tbody tr", has_text="web")
            expect(home).to_contain_text(nova.homes["web"])
            assert nova.homes["web"] != "h0"
            assert_accessible(page, ["dark"])
