"""Damage to files, to the disk or to the clock never stops the controller from forwarding."""

import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers.serving import run_command
from helpers.waiting import eventually

from hybrid_dcn.base.files import damaged_files
from hybrid_dcn.base.state_folder import fabric_folder
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change
from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.runtime.store import Store
from hybrid_dcn.telemetry import collector
from hybrid_dcn.telemetry.store import SampleStore
from topologies import demo_fabric
from topologies.file import DEMO_FABRIC
from topologies.telemetry import Telemetry

ORDERS = Intent(mode="approve", drained=("s0",))
PAGE, DAY_S = 4096, 86_400


def filled(folder, changes=400):
    store = Store(folder)
    store.save_intent(ORDERS, "ops", "auto")
    for number in range(1, changes + 1):
        store.record(Change(number, "ops", f"<{number}>" + "x" * 200, (), (), 2.0, "done"))
    return store


@pytest.mark.parametrize("damage", ["a page", "a cell", "the end"])
def test_a_damaged_change_log_is_set_aside_and_the_rest_is_kept(tmp_path, damage):
    store = filled(tmp_path)
    if damage == "a cell":
        with store._db:
            store._db.execute("UPDATE changes SET after = '[[' WHERE id = 200")
    store.close()
    data = bytearray((file := tmp_path / "state.sqlite").read_bytes())
    if damage == "a page":
        page = data.index(b"<200>") // PAGE * PAGE
        data[page : page + PAGE] = b"\xff" * PAGE
    file.write_bytes(data := data[: -PAGE * 3] if damage == "the end" else data)
    with closing(Store(tmp_path)) as store:
        assert store.recall().intent == ORDERS
        assert len(store.changes(1000)) > 330
        assert store.record(Change(401, "ops", "why", (), (), 2.0))
        [kept] = damaged_files(tmp_path)
        assert kept.stat().st_size == len(data)
        assert str(kept) in next(store.problems())
        kept.unlink()
        store.check()
        assert not list(store.problems())


ON_A_BAD_DISK = """
import os, shutil, subprocess, sys
from contextlib import suppress
from pathlib import Path
from hybrid_dcn.base.state_folder import load_token
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.runtime.store import Store

saved, disk, trouble = Path(sys.argv[1]), Path(os.environ["XWEAVER_STATE_DIR"]), sys.argv[2]
mount = lambda options: subprocess.check_call(["mount", "-t", "tmpfs", "-o", options, "x", disk])
mount("size=1m")
shutil.copytree(saved, disk / "fabric", ignore=shutil.ignore_patterns("*-shm"))
with suppress(OSError):
    (disk / "filler").write_bytes(bytes(2 << 20)) if trouble == "full" else mount("remount,ro")
store = Store(disk / "fabric")
print(store.recall().intent.drained, len(store.changes(99)), len(load_token()) > 20)
print(store.save_intent(Intent(), "ops", "auto"), *store.problems())
mount("remount,rw,size=8m")
store.check()
print(store.save_intent(Intent(), "ops", "auto"), len(store.intents(9)), *store.problems())
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="it mounts a file system of its own")
@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_a_disk_that_takes_no_writes_is_read_reported_and_returned_to(tmp_path, trouble):
    for name in ("saved", "state"):
        (tmp_path / name).mkdir()
    with closing(filled(tmp_path / "saved", changes=5)):  # its rows are still in SQLite's log
        command = "unshare", "--mount", sys.executable, "-c", ON_A_BAD_DISK
        ran = subprocess.run(
            [*command, tmp_path / "saved", trouble], capture_output=True, text=True
        )
    assert ran.returncode == 0, ran.stderr
    read, refused, mended = ran.stdout.splitlines()
    assert read == "('s0',) 5 True"
    assert refused.startswith("False the optics stay still, since changes cannot be logged")
    assert mended == "True 2"


def test_a_backup_of_a_running_controller_has_every_order_and_is_restored(tmp_path, capsys):
    folder, archive = fabric_folder(demo_fabric()), tmp_path / "site.zip"
    assert "there is no state here" in run_command(capsys, "backup", archive).err
    with closing(filled(folder, changes=3)) as store:
        for nth in range(21):
            store.save_intent(Intent(drained=(f"r{nth}",)), "ops", "auto")
        assert "22 sets of orders and 3 changes" in run_command(capsys, "backup", archive).out
        assert run_command(capsys, "backup", archive).code == 2
        store.save_intent(Intent(), "ops", "auto")
        assert "another controller is running" in run_command(capsys, "restore", archive).err
    (cut := tmp_path / "cut.zip").write_bytes(archive.read_bytes()[:-100])
    assert "not a whole file" in run_command(capsys, "restore", cut).err
    assert run_command(capsys, "restore", archive).code == 0
    [before] = folder.parent.glob("*.replaced-*")
    for kept, count in (folder, 22), (before, 23):
        with closing(Store(kept)) as store:
            assert len(store.intents(99)) == count


def test_an_output_file_is_whole_or_absent(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    (folder := tmp_path / "out").mkdir()
    command = "xweaver", "traffic", DEMO_FABRIC, "--steps", "50", "--out", folder / "day.csv"
    ran = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (ran.returncode, list(folder.iterdir())) == (1, [])
    assert "day.csv" in ran.stderr


def collect(path):
    settings = Telemetry(
        period_s=1, lateness_s=0, day_s=3600, collectd={"port": 0}, sflow={"port": 0}
    )
    return closing(collector.Collector(demo_fabric(), settings, path))


def samples_before_now(path, count):
    with closing(SampleStore(path)) as store:
        for age in range(count, 0, -1):
            store.write(int(time.time()) - 5 - age, 1, {SeriesKey("cpu", "vm"): 1.0})


def test_a_truncated_sample_store_is_set_aside(tmp_path):
    samples_before_now(path := tmp_path / "telemetry.sqlite", 500)
    os.truncate(path, path.stat().st_size // 2)
    with collect(path) as running, closing(SampleStore(path)) as store:
        eventually(lambda: list(store.periods()))
        assert (running.status()["error"], len(damaged_files(tmp_path))) == (None, 1)


def test_a_clock_that_jumps_a_month_and_back_costs_no_samples(tmp_path, monkeypatch):
    samples_before_now(path := tmp_path / "telemetry.sqlite", 1000)
    clock = SimpleNamespace(ahead_s=0, monotonic=time.monotonic)
    clock.time = lambda: time.time() + clock.ahead_s
    monkeypatch.setattr(collector, "time", clock)
    with collect(path), closing(SampleStore(path)) as store:
        clock.ahead_s = 30 * DAY_S
        eventually(lambda: list(store.periods(after_s=time.time() + DAY_S)))
        clock.ahead_s, back_at = 0, time.time()
        eventually(lambda: list(store.periods(after_s=back_at, until_s=back_at + DAY_S)))
        assert not list(store.periods(after_s=time.time()))
        assert sum(len(period.ids) for period in store.periods()) == 1000


@pytest.mark.parametrize("damaged", ["model-1/fpnn.safetensors", "state.json"])
def test_a_damaged_adapted_model_gives_way_to_the_shipped_one(tmp_path, damaged):
    from hybrid_dcn.runtime.planning_worker import PlanningWorker

    worker = PlanningWorker(demo_fabric(), tmp_path)
    stored = next((Path(__file__).parents[1] / "training/format-1/adaptation").iterdir())
    folder = shutil.copytree(stored, worker._adapter._folder)
    os.truncate(folder / damaged, 20)
    assert PlanningWorker(demo_fabric(), tmp_path).model_status()["adapted"] is False
    assert len(damaged_files(tmp_path)) == 1
