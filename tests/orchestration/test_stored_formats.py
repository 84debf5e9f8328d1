"""What earlier releases stored must still open. The files in format1/ are never made again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers.clusters import FABRIC, problem

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration.deciders import Decider
from hybrid_dcn.orchestration.journal import FILE_NAME, Journal


def test_a_journal_and_an_agent_of_format_1(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "old")
    journal = Journal(folder)
    running, (state,) = journal.unfinished(), journal.states_with_cost(10)
    assert (running.vm, running.source, running.state) == ("web", "h0", "running")
    assert (state.pinned, state.vms["web"].cpu_ahead) == (("db",), ((2, 2),))
    decision = Decider(FABRIC, "ddpg", folder).decide(problem(state.model_dump()))
    assert decision.outcome.cost == 0.5


@pytest.mark.parametrize(
    ("script", "found"), [("PRAGMA user_version = 99", 99), ("CREATE TABLE t (x)", 0)]
)
def test_a_later_journal_or_another_database_is_refused_and_left_alone(tmp_path, script, found):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
        other.executescript(script)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(InputError, match=f"journal format {found}, but"):
        Journal(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before
