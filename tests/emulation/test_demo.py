import json
from itertools import islice, pairwise

import pytest
from typer.testing import CliRunner

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.main import make_app
from hybrid_dcn.emulation import demo
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.traffic.jobs import messages_of, phases_of
from topologies import demo_fabric, make_fabric


@pytest.mark.parametrize("how", [pytest.param([], marks=pytest.mark.emulation), ["--simulate"]])
def test_a_short_demo_reports_and_plots(how, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "APPLICATIONS", ("striped",))
    monkeypatch.setattr(demo, "SIZE", 0.15)
    plot = tmp_path / "demo.png"
    done = CliRunner().invoke(make_app(), ["demo", *how, "--json", "--plot", str(plot)])
    assert done.exit_code == 0, done.output
    result = json.loads(done.stdout)
    assert result["completion_s"].keys() == {"static", "mesh", "edmonds", "xweaver"}
    assert result["completion_s"]["static"] > 1.75, (
        "the links are no faster than they are said to be"
    )
    assert result["probe_lost"] == 0
    assert bool(result["probe_sent"]) == (not how)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_hot_spots_never_keep_a_pair():
    phases = [
        {frozenset(message[:2]) for message in messages_of(phase)}
        for phase in islice(phases_of("hot-spots", demo_fabric()), 50)
    ]
    assert all(len(a) == 4 and a.isdisjoint(b) for a, b in pairwise(phases))


def test_a_fabric_too_large_to_emulate_is_refused():
    with pytest.raises(InputError, match="the emulation holds 64"):
        Layout(make_fabric({"racks": 65, "fixed": {"kind": "ring", "gbps": 1}}))
