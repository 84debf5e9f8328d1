import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers.networks import hot
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.main import make_app
from hybrid_dcn.domain.demand import FlowList
from hybrid_dcn.report.flow_findings import FlowSample
from topologies import make_fabric

START_S = 1_746_086_400  # 2025-05-01 08:00 UTC
FABRIC = {
    "name": "<b>lab</b>",
    "racks": 6,
    "fixed": {"kind": "leaf-spine", "spines": 1, "gbps": 10},
    "optical": {"ports": 1, "gbps": 100},
}
MATCHINGS = [(0, 1), (2, 3), (4, 5)], [(0, 3), (1, 4), (2, 5)], [(0, 4), (1, 2), (3, 5)]
STEADY = np.stack([hot(6, *MATCHINGS[1][:2], size=2e11)] * 10)
SHIFTING = np.stack([hot(6, *pairs, size=2e11) for pairs in MATCHINGS for _ in range(6)])
EVEN = np.stack([(1 - np.eye(6)) * 4e10] * 10)
PRICES = "optical-port=300,transceiver=100,spine-port=500"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(matrices, late_s=0.0, extra="", **keys):
    """Periods of 30 s, which is too short for the planner to load its forecaster."""
    Path("lab.yaml").write_text(yaml.safe_dump(FABRIC | keys))
    rows = (
        f"{START_S + 30 * step + late_s * a},r{a},r{b},{matrices[step, a, b]}\n"
        for step, a, b in np.argwhere(matrices)
    )
    Path("trace.csv").write_text("time,src,dst,bytes\n" + "".join(rows) + extra)


def replay(options=""):
    line = f"replay lab.yaml trace.csv {options}".split()
    return CliRunner().invoke(make_app(), line, catch_exceptions=False).stdout


def judged(matrices, options="", **saving):
    save(matrices, **saving)
    return json.loads(replay(f"--json {options}"))


def test_shifting_pairs_pay_whatever_the_racks_are_called_or_the_planner_does():
    found = judged(SHIFTING, f"--prices {PRICES} --watts optical-port=1,transceiver=4,spine-port=9")
    assert (found["answer"], found["pays"]) == ("yes", True)
    assert found["switch_gain"]["today"] > found["switch_gain"]["fixed"] > 1.1
    assert found["growth"] == pytest.approx(10 * 30 / 1600)
    ports = found["buy"]["switch_ports"]
    assert ports == sum(found["buy"]["rack_ports"].values()) >= 6
    assert found["buy"]["price"] == {
        "xweaver": 400 * ports,
        "fixed": 100 * ports,
        "spines": 700 * ports,
    }
    assert found["buy"]["watts"]["spines"] == 17 * ports

    order = [4, 2, 5, 0, 3, 1]
    other = judged(SHIFTING[:, order][..., order], "--planner static", late_s=0.02)
    assert (other["verdict"], other["switch_gain"]) == (found["verdict"], found["switch_gain"])
    assert other["runs"][0]["name"] == "static (yours)"
    assert other["gain"]["xweaver"] < 0.5


def test_steady_pairs_are_patched_once():
    found = judged(STEADY)
    assert (found["answer"], found["pays"], found["cause"]) == ("no", False, "steady")
    assert found["buy"]["patches"] == [["r0", "r3"], ["r1", "r4"]]
    assert found["buy"]["switch_ports"] == 0
    assert found["switch_gain"]["fixed"] == pytest.approx(1, abs=0.05)


def test_an_idle_network_needs_nothing_and_says_how_far_it_can_grow():
    found = judged(SHIFTING[:12] / 100)
    assert (found["cause"], found["buy"]["in_words"]) == ("idle", ["Nothing."])
    assert found["growth"] == pytest.approx(18.75)


def test_the_busy_periods_decide():
    assert judged(np.r_[SHIFTING / 20, EVEN])["answer"] == "no"
    assert judged(np.r_[EVEN / 20, EVEN / 20, SHIFTING])["answer"] == "yes"


def test_cheap_spines_win():
    found = judged(SHIFTING, "--prices optical-port=900,transceiver=100,spine-port=500")
    assert (found["answer"], found["cause"]) == ("no", "spines")
    with pytest.raises(InputError, match="--prices is like"):
        replay("--prices optical-port=1")


def test_quiet_racks_get_no_ports():
    pairs = [[(0, 1), (2, 3)], [(0, 2), (1, 3)], [(0, 3), (1, 2)]]
    found = judged(np.stack([hot(6, *p, size=8e10) for p in pairs for _ in range(6)]))
    assert found["buy"]["rack_ports"] == dict.fromkeys(["r0", "r1", "r2", "r3"], 1)


def test_traffic_beyond_the_optics_is_said_and_so_are_the_ports_that_it_needs():
    found = judged(3 * STEADY)
    assert "Even the optical switch cannot carry this traffic" in found["verdict"]
    assert "patch 8 ports once (2 on 4 racks)" in found["buy"]["in_words"][-1]


def test_too_few_periods_or_no_ports_cannot_tell():
    found = judged(SHIFTING[5:7], "--report out.html")
    assert (found["answer"], found["pays"], found["cause"]) == ("cannot tell", None, "short")
    assert judged(STEADY, "--report out.html", optical=None)["cause"] == "portless"


def test_what_was_left_out_reaches_the_page_and_withholds_the_verdict():
    save(STEADY, extra=f"{START_S},r0,192.0.2.1,396e12\n")
    said, note = replay("--report out.html"), "396 TB (99.0%) with an address outside"
    assert "Cannot tell" in said
    assert note in said and note in Path("out.html").read_text()


def test_a_sample_says_so_and_does_not_take_a_burst_for_idleness(monkeypatch):
    monkeypatch.setattr("hybrid_dcn.report.trace.WORK_S", 0)
    matrices = np.tile(STEADY / 100, (50, 1, 1))
    matrices[333] *= 100
    found = judged(matrices)
    assert found["cause"] == "steady"
    assert "A sample of 4.8% of the trace was replayed" in " ".join(found["assumptions"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_says_what_the_terminal_does_on_a_phone_in_the_dark_and_in_print():
    save(SHIFTING)
    said = replay("--report out.html")
    assert "http" not in Path("out.html").read_text()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
        page.goto(Path("out.html").resolve().as_uri())
        text = page.inner_text("body")
        assert "on <b>lab</b>" in text and "08:00:00" in page.inner_text(".ticks")
        assert all(line in text for line in said.splitlines()[-5:])
        cards = [page.inner_text(f"#over-{name} b") for name in ("today", "fixed")]
        assert page.locator("#own-size td").all_inner_texts()[1:] == cards
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert min(bar.bounding_box()["width"] for bar in page.locator("rect").all()) > 8
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 50
        page.pdf(path="out.pdf")
    if shutil.which("pdftoppm"):
        image = subprocess.check_output(["pdftoppm", "-r", "40", "out.pdf"])
        assert bytes.fromhex("0b62d6") * 10 in image  # our bar's blue


def test_a_flow_list_is_judged_by_its_flows_and_gives_each_ones_completion_time():
    """Each 6 s, three flows of 3 s at an optical port's rate, between other racks than before."""
    save(STEADY)
    rows = [
        f"{6 * nth + a / 10},r{a},r{b},37.5e9\n" for nth in range(9) for a, b in MATCHINGS[nth // 3]
    ]
    Path("trace.csv").write_text("arrival,src,dst,bytes\n" + "".join(rows))
    found = json.loads(replay("--interval 6 --json --completions out.csv --report out.html"))
    assert found["answer"] == "yes" and "completes the mean flow" in found["reason"]
    assert "All 27 flows were followed" in Path("out.html").read_text()
    times = pd.read_csv("out.csv")
    assert times.start_s.tolist() == [float(row.split(",")[0]) for row in rows]
    assert times.xweaver_s.min() == pytest.approx(3) == times.spines_s.min()
    assert times.today_s.min() >= 30
    means = {run["name"]: run["mean_s"] for run in found["flows"]["runs"]}
    assert means["fixed"] == pytest.approx(times.fixed_s.mean())


def test_a_long_flow_list_is_cut_to_windows_and_many_even_flows_are_a_fluid():
    fabric, rng = make_fabric(FABRIC), np.random.default_rng(0)
    src, start_s = rng.integers(5, size=50_000), rng.uniform(0, 3600, 50_000)
    size = np.where(start_s < 1800, 1, 1e6)
    sample = FlowSample.affordable(fabric, FlowList(src, src + 1, size, start_s), False)
    assert not sample.covers_trace and sample.flows.start_s.min() >= 1800
    assert len(np.unique(sample.flows.start_s // 20)) == 3
    assert FlowSample.affordable(fabric, FlowList(src, src + 1, size, start_s / 60), False) is None


def test_flows_a_pair_need_no_flow_list():
    save(STEADY[:1] / 10)
    with pytest.raises(InputError, match="lists no single flows"):
        replay("--flows file")
    runs = {run["name"]: run for run in json.loads(replay("--flows 2 --json"))["flows"]["runs"]}
    assert runs["today"]["longest_s"] == pytest.approx(16)
    assert runs["fixed"]["longest_s"] == pytest.approx(1.6)


def test_plan_scores_its_own_plans_with_whole_flows():
    save(STEADY[:2] / 10)
    line = "plan lab.yaml trace.csv --planner edmonds --routing ecmp --flows 4 --completions o.csv"
    plans = CliRunner().invoke(make_app(), [*line.split(), "--json"]).stdout.splitlines()
    assert [json.loads(plan)["completion_mean_s"] for plan in plans] == pytest.approx([1.6] * 2)
    times = pd.read_csv("o.csv")
    assert times.start_s.tolist() == [0] * 8 + [30] * 8
    assert times.completion_s.tolist() == pytest.approx([1.6] * 16)


def test_a_fabric_with_no_spines_is_set_beside_a_patched_mesh():
    found = judged(3 * STEADY, fixed=None, optical={"ports": 3, "gbps": 100})
    assert (found["answer"], found["buy"]["switch_ports"]) == ("no", 0)
    assert 0.5 < found["today_peak_load"] < 2
    assert "an even mesh" in " ".join(found["assumptions"])


def test_a_fabric_of_bgp_routers_gets_a_verdict():
    assert judged(STEADY, dataplane="bgp")["cause"] == "steady"
