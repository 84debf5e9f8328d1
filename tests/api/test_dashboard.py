"""The dashboard in Chromium."""

import shutil

import pytest
from helpers.serving import served
from helpers.waiting import eventually
from playwright.sync_api import expect, sync_playwright

from hybrid_dcn.orchestration import report
from hybrid_dcn.telemetry.snapshot import ForecastPage, SeriesForecast

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)>"
RACKS = ["r0", "r1", "r2", MARKUP]
PATIENCE_MS = 240_000
HOT = [["r0", "r2"], ["r1", MARKUP]]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Debian's chromium")
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with served(tmp_path_factory.mktemp("dashboard"), racks=RACKS, mode="approve") as running:
        running.offer(*HOT)
        yield running


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, api):
    page, errors, fetched = browser.new_page(), [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
    page.on("request", lambda request: fetched.append(request.url))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.close()
    assert not errors
    assert all(url.startswith(f"{api.url}/") for url in fetched)


def test_an_operator_approves_pins_and_freezes(api, page):
    eventually(lambda: (api.get("/v1/advice")["advice"] or {}).get("circuits") == HOT)
    page.goto(f"{api.url}/#token={api.token}")
    advice = page.locator(".banner.advice")
    expect(advice).to_contain_text("Make r0 \N{EN DASH} r2")
    assert page.url == f"{api.url}/"
    advice.get_by_role("button", name="Approve").click()
    expect(page.locator("#changes")).to_contain_text("dashboard at 127.0.0.1")
    eventually(lambda: api.circuits() == HOT)
    expect(page.locator("#circuits tbody tr")).to_have_count(2)
    expect(page.locator("#circuits")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)

    page.locator("#circuits").get_by_role("button", name="Pin").first.click()
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()
    page.get_by_role("button", name="Freeze").click()
    expect(page.locator("#banners")).to_contain_text("The optics are frozen")
    intent = api.get("/v1/intent")
    assert (intent["frozen"], intent["pinned"]) == (True, [["r0", "r2"]])

    expect(page.locator(".figure strong").first).to_contain_text("\N{MULTIPLICATION SIGN}")

    def tip_on_the_first_rack():
        box = page.locator("#topology").bounding_box()
        page.mouse.move(0, 0)
        page.locator("#topology").hover(position={"x": box["width"] / 8, "y": box["height"] * 0.56})
        return page.locator("#tip").text_content()

    eventually(lambda: "circuit to r2, 100 Gbit/s" in tip_on_the_first_rack())


def test_a_write_asks_for_the_token_and_a_refusal_is_shown(api, page):
    page.goto(api.url)
    page.get_by_label("One rack").fill("r0")
    page.get_by_label("The other rack").fill("r9")
    page.get_by_role("button", name="Pin a circuit").click()
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Use it").click()
    expect(page.get_by_text("did not accept that token")).to_be_visible()
    page.get_by_label("Token").fill(api.token)
    page.get_by_role("button", name="Use it").click()
    expect(page.get_by_role("alert")).to_contain_text("'r0' and 'r9' are not two different racks")


def test_trouble_and_an_absent_controller_are_shown(api, page):
    api.send("PATCH", "/v1/intent", {"drained": ["s1"]})
    page.goto(api.url)
    expect(page.locator("#devices .chip.warn")).to_have_text("s1")
    page.route("**/v1/**", lambda route: route.abort())
    expect(page.locator("#health")).to_have_text("unreachable")
    expect(page.get_by_role("alert")).to_contain_text("how things stood at")
    page.unroute("**/v1/**")
    eventually(lambda: page.locator("#health").inner_text() == "ok")


def test_vms_and_forecasts_appear_under_kdno(api, page):
    """The answers are made from the API's own models, so this fails if those drift."""
    move = {"vm": "db", "source": "h0", "target": "h1", "reason": "h0 is overloaded"}
    spots = [
        report.HotSpots(cost=cost, expected_cost=cost, degraded=["db"], congested=[])
        for cost in (2, 0.5)
    ]
    decision = report.Advice.model_construct(
        id=7, awaits_approval=True, moves=[report.Move(**move)], before=spots[0], after=spots[1]
    )
    server = {"rack": "r0", "maintenance": False, "cpu_limit": 2, "io_limit": 24}
    servers = {"h0": server | {"cpu_load": 3, "vms": ["db", "web"]}, "h1": server}
    ended = {"id": 1, "who": "kdno", "state": "done", "detail": "", "started_s": 1, "ended_s": 2}
    status = report.Status(
        driver="libvirt",
        acting=False,
        servers=servers,
        decision=decision,
        migrations=[move | ended],
    )
    series = SeriesForecast.model_construct(
        metric="cpu", vm="db", unit="percent", latest=40, median=[55], upper=[70], method=["lstm"]
    )
    answers = {
        "status": api.get("/v1/status") | {"parts": ["orchestration", "telemetry"]},
        "orchestration": status.model_dump(),
        "orchestration/approve": {},
        "forecasts": ForecastPage(start_s=0, period_s=60, total=1, series=[series]).model_dump(),
    }
    for path, answer in answers.items():
        page.route(f"**/v1/{path}", lambda route, _, answer=answer: route.fulfill(json=answer))
    page.goto(api.url)
    expect(page.locator("#vms")).to_contain_text("150%")
    expect(page.locator("#vms .chip.bad")).to_have_text("db")
    expect(page.locator("#migrations")).to_contain_text("h0 is overloaded")
    expect(page.locator("#forecasts tbody")).to_contain_text("40%55%70%lstm")
    with page.expect_request("**/approve") as approval:
        page.get_by_role("button", name="Approve moves").click()
    assert approval.value.post_data_json == {"id": 7}
