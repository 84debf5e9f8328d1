"""The dashboard in Chromium, against live controllers on simulated racks: 128 with `--long`."""

import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from helpers.browser import assert_accessible, await_polls, chromium, dashboard, needs_chromium
from helpers.serving import FABRIC, served
from helpers.waiting import eventually
from playwright.sync_api import expect

from hybrid_dcn.base.state_folder import load_token
from ocs_drivers.emulator.faults import Faults

MARKUP = "<img src=x onerror=alert(1)>"
RACKS = [*(f"r{n}" for n in range(7)), MARKUP]
HOT = [["r0", "r2"], ["r1", MARKUP]]
DASH = " \N{EN DASH} "
NO_ORDERS = {"mode": "auto", "frozen": False, "pinned": [], "forbidden": [], "drained": []}

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    optical = FABRIC["optical"] | {"ports": 2, "gbps": 40}
    control = FABRIC["control"] | {"period_s": 0.25}
    keys = {"racks": RACKS, "mode": "approve", "optical": optical, "control": control}
    with served(tmp_path_factory.mktemp("dashboard"), **keys) as api:
        yield api


@pytest.fixture
def api(running):
    running.offer(*HOT)
    yield running
    running.send("PATCH", "/v1/intent", NO_ORDERS)


@pytest.fixture
def page(browser, api):
    with dashboard(browser, api.url, api.token) as page:
        yield page


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).first.click()


def search(page, text):
    page.get_by_label("Find a rack, port or host").fill(text)


def hold(api, *circuits):
    """Light these, and keep the optics still."""
    api.send("PATCH", "/v1/intent", {"mode": "auto", "pinned": circuits})
    eventually(lambda: not Counter(map(tuple, circuits)) - Counter(map(tuple, api.circuits())))
    api.send("PATCH", "/v1/intent", {"frozen": True, "pinned": []})


def test_an_approval_shows_its_outcome_beside_its_button(api, page):
    advice = page.locator(".banner.advice")
    expect(advice).to_contain_text(f"r0{DASH}r2")
    assert page.url == f"{api.url}/"
    page.route("**/approve", lambda route: route.continue_(url=f"{api.url}/v1/advice/0/approve"))
    press(advice, "Approve")
    expect(advice).to_contain_text("Not done: ")
    assert_accessible(page)
    page.unroute("**/approve")
    eventually(lambda: press(advice, "Approve") or await_polls(page, 1) or api.circuits())
    expect(advice.get_by_role("status")).to_contain_text("Done")
    expect(page.locator("#changes")).to_contain_text("dashboard at 127.0.0.1")
    expect(page.locator("#circuits")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_a_double_click_acts_once_and_a_pin_counts_once(api, page):
    hold(api, HOT[0], HOT[0])
    row = page.locator("#circuits tr", has_text=f"r0{DASH}r2")
    expect(row.locator(".bar")).to_have_count(2)
    row.get_by_role("button", name="Pin ").dblclick(delay=80)
    expect(row).to_contain_text("1 of 2 pinned")
    page.get_by_role("button", name="Unfreeze").dblclick(delay=80)
    expect(page.locator("#controls")).to_contain_text("Done")
    await_polls(page, 1)
    intent = api.get("/v1/intent")
    assert (intent["frozen"], intent["pinned"]) == (False, [HOT[0]])


def test_the_pair_form_pins_forbids_and_names_mistakes(api, browser):
    api.send("PATCH", "/v1/intent", {"frozen": True})
    with dashboard(browser, api.url) as page:
        form = page.locator("#pair")
        expect(page.locator("#banners")).to_contain_text("frozen")
        form.get_by_label("From rack").fill("r3")
        form.get_by_label("To rack").fill("r9")
        press(form, "Pin a circuit")
        expect(form).to_contain_text("Unknown rack: “r9”")
        free = next(rack for rack in RACKS[4:] if ["r3", rack] not in api.circuits())
        form.get_by_label("To rack").fill(free)
        press(form, "Pin a circuit")
        page.get_by_label("Token", exact=True).fill("wrong")
        press(page, "Use it")
        expect(page.get_by_text("did not accept that token")).to_be_visible()
        page.get_by_label("Token", exact=True).fill(api.token)
        press(page, "Use it")
        expect(page.locator("#circuits")).to_contain_text(re.compile("not lit yet: [^P]*frozen"))
        form.get_by_label("To rack").fill("r0")
        press(form, "Forbid")
        press(page.locator("#limits"), f"Allow r0{DASH}r3")
        eventually(lambda: api.get("/v1/intent")["forbidden"] == [])


def test_a_drain_says_whether_it_is_empty_and_what_if_scores_a_failure(api, page):
    hold(api, HOT[0], HOT[0])
    api.offer(("r0", "r4"), bytes_per_s=1e9)
    page.get_by_label("These switches or ports fail").fill("r4")
    eventually(lambda: api.get("/v1/demand")["bytes_per_s"][0][4])
    expect(page.locator("#figures")).to_contain_text("Gbit/s")
    press(page, "Work it out")
    expect(page.locator("#what-if-answer")).to_contain_text("would have no path")
    page.locator("#events tbody button").first.press("Enter")
    expect(page.locator("#past")).to_contain_text("As recorded at")
    expect(page.locator("#what-if-answer")).to_be_empty()
    press(page, "Back to now")
    expect(page.locator("#what-if-answer")).to_contain_text("would have no path")
    limits = page.locator("#limits")
    for spine, state in (("s0", "s0drained, empty"), ("s1", "still carrying")):
        search(page, spine)
        press(page.locator("#found"), f"Drain {spine}")
        expect(limits).to_contain_text(state)
    press(limits, "Undrain s1")
    eventually(lambda: api.get("/v1/intent")["drained"] == ["s0"])


def test_the_keys_reach_a_pairs_path_and_the_tip_follows_the_traffic(api, page):
    hold(api, HOT[0], HOT[0])
    api.offer(("r0", "r1"), bytes_per_s=5e8)
    expect(page.locator("#figures")).to_contain_text("Gbit/s")
    page.locator("#demand").press("ArrowRight")
    expect(page.locator("#tip")).to_have_text(re.compile(r"r0 → r1\s+sends [34][.\d]* Gbit/s$"))
    api.offer(("r0", "r1"), bytes_per_s=1e11)
    expect(page.locator("#tip")).to_contain_text("it would send an estimated")
    page.keyboard.press("Enter")
    expect(page.locator("#pair-summary")).to_contain_text(re.compile(r"Busiest link: .* at \d\d+%"))

    pin = page.locator("#circuits").get_by_role("button", name=f"in r0{DASH}r2").first
    eventually(lambda: pin.get_attribute("aria-disabled") is None)
    pin.press("Enter")
    expect(page.locator("#circuits")).to_contain_text("1 of 2 pinned")
    expect(pin).to_be_focused()


def test_faults_are_drawn_and_the_past_can_be_seen_by_touch(api, browser):
    hold(api, HOT[0], HOT[0])
    phone = {"has_touch": True, "is_mobile": True, "viewport": {"width": 390, "height": 800}}
    optics = api.simulation.optics["main"]
    with dashboard(browser, api.url, **phone) as page:
        with api.cut("r5:3"):
            optics.faults = Faults(
                cut=[api.simulation.network.fabric.ocs["main"].ports["r0", 5].tx]
            )
            expect(page.locator("#topology-faults")).to_contain_text(
                re.compile("1 down, . optical")
            )
            expect(page.locator("#devices")).to_contain_text("minor alarm on r0:5: LOS")
            page.locator("#devices .chip.bad", has_text="r0:5").tap()
            expect(page.locator("#found-ports")).to_contain_text("in -48 dBm")
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            assert_accessible(page, ["light"])
            press(page, "Clear")
            optics.faults = Faults()
        expect(page.locator("#links")).not_to_contain_text("is down")
        search(page, "fault link r5:3")
        expect(page.locator("#events tbody tr")).to_have_count(1)
        page.locator("#events tbody button").tap()
        press(page, "Clear")
        expect(page.locator("#past")).to_contain_text("As recorded at")
        expect(page.locator("#links tbody tr").first).to_contain_text("is down")
        expect(page.locator("[data-request]")).to_have_count(0)

        page.get_by_label("Show this moment").fill("2001-01-01T03:00")
        expect(page.get_by_role("alert")).to_contain_text("Nothing was recorded")
        expect(page.locator("#links")).to_be_hidden()
        page.get_by_role("button", name="Back to now").tap()
        page.locator("#topology").tap(position={"x": 28, "y": 185})
        expect(page.locator("#tip")).to_contain_text("port 3, link to s0:1")


def test_a_paused_controller_is_stale_and_an_order_to_it_is_unknown(browser, tmp_path):
    (file := tmp_path / "fabric.yaml").write_text(yaml.safe_dump(FABRIC))
    command = [sys.executable, Path(__file__).parents[1] / "helpers/apps/simulated.py", file]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, **pipes) as controller,
        dashboard(browser, controller.stdout.readline().strip(), load_token()) as page,
    ):
        page.clock.install()
        page.reload()
        expect(page.locator("#health")).to_have_text("ok")
        controller.send_signal(signal.SIGSTOP)
        try:
            press(page, "Freeze")
            page.clock.pause_at(page.evaluate("Date.now()") / 1e3 + 3)
            assert page.locator("#health").inner_text() == "no answer"
            assert "Stale" in page.get_by_role("alert").inner_text()
            page.clock.resume()
            expect(page.locator("#controls")).to_contain_text("the outcome is unknown")
        finally:
            controller.send_signal(signal.SIGCONT)
        expect(page.locator("#controls")).to_contain_text("Done")
        expect(page.get_by_role("button", name="Unfreeze")).to_be_visible()


def test_on_many_racks_each_is_found_and_a_click_pins_what_it_showed(browser, tmp_path, long):
    half = 64 if long else 12
    racks = [f"fra2-hall2-row{n // 8:02}-rack{n % 8:02}" for n in range(2 * half)]
    control = FABRIC["control"] | {"period_s": 2, "planner": "static", "routing": "ecmp"}
    with (
        served(tmp_path, racks=racks, control=control, mode="approve") as api,
        dashboard(browser, api.url, api.token) as page,
    ):
        circuits = [[a, b] for a, b in zip(racks[:half], racks[half:], strict=True)]
        api.send("PUT", "/v1/topology", {"circuits": circuits})
        advice, rows = page.locator(".banner.advice"), page.locator("#circuits tbody tr")
        advice.get_by_text(f"and {half - 6} more").click()
        expect(advice.get_by_text(f"{racks[half - 1]}{DASH}{racks[-1]}")).to_be_visible()
        hold(api, *circuits)
        expect(page.locator("#circuits-summary")).to_have_text(f"{half} lit, 0 pinned")
        assert (
            sorted(re.findall(r"fra2-hall2-row\d\d-rack\d\d", "".join(rows.all_inner_texts())))
            == racks
        )

        rows.nth(3).get_by_role("button", name="Pin").hover()
        api.offer(circuits[-2])
        with api.cut(f"{racks[3]}:5"):
            expect(rows.nth(3)).to_contain_text("no longer lit")
        api.offer()
        shown = rows.nth(3).locator(".link").inner_text().split(DASH)
        rows.nth(3).get_by_role("button", name="Pin").click()
        expect(rows.nth(3)).to_contain_text("pinned")
        assert api.get("/v1/intent")["pinned"] == [shown] == [[racks[3], racks[half + 3]]]

        with api.cut(f"{racks[-1]}:3"):
            expect(page.locator("#links tbody tr").first).to_contain_text("is down")
            search(page, f"10.0.{len(racks) - 1}.")
            expect(page.locator("#found-hosts")).to_contain_text(f"{racks[-1]}:1")
            search(page, racks[-1][11:])
            expect(page.locator("#found-ports tbody tr")).to_have_count(3)
            assert_accessible(page, ["light"])
        shorten = "async (names) => (await import('./dashboard/format.js')).shortNames(names, 10)"
        assert page.evaluate(shorten, racks) == [name[11:] for name in racks]
