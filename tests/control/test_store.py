import sqlite3
from dataclasses import replace
from pathlib import Path

import pytest

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.state_folder import fabric_folder, load_token, state_folder, token_file
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, TopologyVersion
from hybrid_dcn.runtime import store
from hybrid_dcn.runtime.store import Store
from topologies import demo_fabric

PAIR = (("r0", "r'1\"; DROP TABLE changes"),)
CHANGE = Change(7, "ops", "why", (), PAIR, 2.5)
INTENT = Intent(mode="auto", frozen=True, pinned=PAIR, drained=("s0",))


def test_everything_survives_a_restart(tmp_path):
    first = Store(tmp_path)
    first.save_intent(INTENT, "ops", "observe")
    first.record(CHANGE)
    first.record_topology(TopologyVersion(3, PAIR))
    first.close()
    second = Store(tmp_path)
    kept = second.recall()
    assert (kept.intent, kept.file_mode, kept.changes) == (INTENT, "observe", 7)
    assert (kept.topology, kept.interrupted) == (TopologyVersion(3, PAIR), CHANGE)


def test_format_1_opens_whole(tmp_path):
    """A dump of what the first release stored. It must open in every later one."""
    with sqlite3.connect(tmp_path / "state.sqlite") as database:
        database.executescript((Path(__file__).parent / "state-format-1.sql").read_text())
    opened = Store(tmp_path)
    intent = Intent(mode="approve", pinned=(("r0", "r1"),))
    kept = opened.recall()
    assert (kept.intent, kept.changes, kept.is_new) == (intent, 1, False)
    assert kept.topology == TopologyVersion(2, (("r0", "r1"),))
    done = Change(1, "xweaver", "hot", (), (("r0", "r1"),), 2.5, "done", "", 0.5, 2.25)
    assert opened.changes(5) == [(1700000001.0, done)]


def test_a_second_controller_is_refused(tmp_path):
    first = Store(tmp_path)
    with pytest.raises(InputError, match="another controller is running this fabric"):
        Store(tmp_path)
    first.close()
    Store(tmp_path).close()


def test_a_newer_store_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "state.sqlite"
    sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(InputError, match="format 99, but this xWeaver reads format 1"):
        Store(tmp_path)


def test_a_full_disk_is_reported_and_recovered_from(tmp_path):
    full = Store(tmp_path)
    full._db.execute("PRAGMA max_page_count = 1")
    assert not full.record(replace(CHANGE, reason="x" * 100_000))
    assert not full.save_intent(Intent(drained=("x" * 100_000,)), "ops", "auto")
    assert "full" in full.refusal
    full._db.execute("PRAGMA max_page_count = 10000")
    assert full.record(CHANGE)
    assert full.error is None


def test_the_log_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "ROWS_KEPT", 3)
    bounded = Store(tmp_path)
    for number in range(1, 10):
        bounded.record(replace(CHANGE, id=number))
    assert [change.id for _, change in bounded.changes(100)] == [9, 8, 7]


def test_the_token_is_private_and_lasts_and_no_name_leaves_the_folder():
    folder = fabric_folder(demo_fabric().model_copy(update={"name": "../../up"}))
    assert folder.resolve().parent == state_folder()
    assert load_token() == load_token()
    assert token_file().stat().st_mode & 0o777 == 0o600
