"""The OpenStack driver, and what becomes of migrations through it."""

import pytest

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.orchestration import mover
from hybrid_dcn.orchestration.drivers import open_driver
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.mover import Mover
from hybrid_dcn.orchestration.report import Move
from topologies.orchestration import Orchestration

SERVERS = {name: {"rack": "r0"} for name in ("h0", "h1", "h2", "gone")}
SETTINGS = Orchestration(driver="openstack", cloud="lab", servers=SERVERS)
MOVES = [
    Move(vm="web", source="h0", target="h2", reason=""),
    Move(vm="log", source="h1", target="h0", reason=""),
]


def begin(folder, timeout_s=60, moves=MOVES):
    journal = Journal(folder)
    moving = Mover(open_driver(SETTINGS), journal, timeout_s)
    journal.enqueue(moves, "a test")
    return moving, journal


def states(journal):
    return [migration.state for migration in reversed(journal.latest(10))]


def test_the_inventory_has_sizes_locks_and_server_groups(nova):
    nova.locked, nova.disabled, nova.stopped = {"log"}, {"h2"}, {"db"}
    nova.groups = [("soft-anti-affinity", ["web", "db"], {})] * nova.page
    nova.groups += [("anti-affinity", ["web", "db"], {"max_server_per_host": 2})]
    nova.groups += [("anti-affinity", ["web", "log", "etl"], {})]
    seen = open_driver(SETTINGS).inventory()
    assert {name: tuple(dict(vm).values()) for name, vm in seen.vms.items()} == {
        "web": (8, 2, 40, "h0", True, False),
        "db": (8, 2, 0, "h0", False, True),
        "log": (8, 2, 40, "h1", False, False),
    }
    assert dict(seen.servers["h2"]) == {"ram": 32, "cpu": 2, "disk": 500, "accepting": False}
    assert (seen.anti_affinity, seen.problems) == ([["web", "log"]], ["Nova has no host gone"])


def test_every_page_is_read_and_an_expired_token_renewed(nova):
    driver = open_driver(SETTINGS)
    driver.inventory()
    nova.token, nova.page = "another", 1
    seen = driver.inventory()
    assert (list(seen.servers), list(seen.vms)) == (["h0", "h1", "h2"], ["web", "db", "log"])


def test_a_cloud_that_was_down_at_the_start_is_used_once_it_is_up(nova):
    driver, nova.down = open_driver(SETTINGS), True
    with pytest.raises(RunError, match="Nova"):
        driver.inventory()
    nova.down = False
    assert "web" in driver.inventory().vms


def test_an_affinity_group_stays_since_nova_would_refuse_its_first_move(nova):
    nova.groups = [("affinity", ["web", "db"], {}), ("affinity", ["log"], {})]
    assert [name for name, vm in open_driver(SETTINGS).inventory().vms.items() if vm.movable] == [
        "log"
    ]


@pytest.mark.parametrize("name", ["twin", "id-db", "a\nb", " padded", "x" * 65, ""])
def test_vms_with_a_shared_or_unusable_name_go_by_their_ids(nova, name):
    nova.names = {"web": name, "log": "sound"}
    seen = open_driver(SETTINGS.model_copy(update={"vm_names": "name"})).inventory()
    assert set(seen.vms) == {"id-web", "id-db", "sound"}


def test_an_unknown_cloud_is_the_users_mistake(nova):
    with pytest.raises(InputError, match=r"orchestration\.cloud"):
        open_driver(SETTINGS.model_copy(update={"cloud": "nowhere"}))


def test_moves_are_made_in_order(nova, tmp_path):
    moving, journal = begin(tmp_path)
    assert [moving.advance(), moving.advance()] == [True, False]
    assert states(journal) == ["done", "done"] and nova.homes["web"] == "h2"
    assert journal.moved_s_ago().keys() == {"web", "log"}


def test_a_202_that_later_fails_cancels_the_moves_that_counted_on_it(nova, tmp_path):
    nova.fate = "running"
    moving, journal = begin(tmp_path)
    assert moving.advance() and states(journal) == ["running", "waiting"]
    nova.finish("error")
    assert not moving.advance() and states(journal) == ["failed", "cancelled"]
    assert journal.latest(2)[1].detail.endswith("is error, and the VM is ACTIVE; it runs on h0")
    assert journal.moved_s_ago().keys() == {"web"}


@pytest.mark.parametrize(("fate", "words"), [("refused", "No valid host"), ("busy", "task_state")])
def test_a_refusal_is_recorded_in_novas_words(nova, tmp_path, fate, words):
    nova.fate = fate
    moving, journal = begin(tmp_path)
    assert not moving.advance() and words in journal.latest(2)[1].detail


def test_a_late_migration_is_aborted_and_read_back(nova, tmp_path):
    nova.fate = "running"
    moving, journal = begin(tmp_path, timeout_s=0)
    assert [moving.advance(), moving.advance()] == [True, False]
    assert states(journal) == ["timed out", "cancelled"] and nova.homes["web"] == "h0"


@pytest.mark.parametrize(("end", "verdict"), [("completed", "done"), ("failed", "failed")])
def test_a_restart_learns_how_the_running_migration_ended(nova, tmp_path, end, verdict):
    nova.fate = "running"
    begin(tmp_path)[0].advance()
    moving, journal = begin(tmp_path, moves=[])
    assert moving.advance()
    nova.finish(end)
    assert not moving.advance() and states(journal) == [verdict, "cancelled"]
    assert len(nova.records) == 1


def test_an_outage_gives_no_verdict_until_patience_ends(nova, tmp_path, monkeypatch):
    nova.fate = "running"
    moving, journal = begin(tmp_path)
    moving.advance()
    nova.down = True
    for patience_s, expected in (300, "running"), (-60, "unknown"):
        monkeypatch.setattr(mover, "GIVE_UP_S", patience_s)
        with pytest.raises(RunError, match="Nova"):
            moving.advance()
        assert states(journal)[0] == expected


def test_a_vm_that_someone_else_has_moved_is_left_alone(nova, tmp_path):
    moving, journal = begin(tmp_path)
    nova.homes["web"] = "h1"
    assert not moving.advance() and states(journal) == ["cancelled"] * 2 and not nova.records
    assert journal.moved_s_ago().keys() == {"web"}


def test_a_migration_that_cannot_be_stopped_does_not_hold_up_the_rest_for_ever(
    nova, tmp_path, monkeypatch
):
    nova.fate = "post-migrating"
    moving, journal = begin(tmp_path, timeout_s=0)
    assert moving.advance()
    monkeypatch.setattr(mover, "GIVE_UP_S", 0)
    assert not moving.advance() and states(journal) == ["unknown", "cancelled"]


def test_a_record_that_a_crash_left_running_does_not_pin_its_vm(nova, tmp_path):
    nova.fate = "running"
    moving, journal = begin(tmp_path)
    moving.advance()
    nova.records[-1]["orphaned"], nova.fate = True, "completed"
    assert not moving.advance()
    assert not begin(tmp_path, moves=MOVES[:1])[0].advance()
    assert states(journal) == ["failed", "cancelled", "done"]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_vm_that_is_deleted_on_its_way_ends_its_migration(nova, tmp_path, restarted):
    nova.fate = "running"
    moving, journal = begin(tmp_path)
    moving.advance()
    del nova.homes["web"]
    assert not (begin(tmp_path, moves=[])[0] if restarted else moving).advance()
    assert journal.latest(2)[1].detail == "Nova no longer has it; it is not running"
