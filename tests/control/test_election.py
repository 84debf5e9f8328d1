"""The election and the shared log, on a real etcd."""

import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest
from helpers.etcd import Wire, etcd_cluster
from helpers.waiting import eventually

from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change
from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.runtime import election, shared_log
from hybrid_dcn.runtime.election import Election
from hybrid_dcn.runtime.etcd import Etcd, EtcdError
from hybrid_dcn.runtime.store import Store
from topologies import FabricError, demo_fabric, make_fabric

DRAINED = Intent(mode="approve", drained=("s0",))


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with etcd_cluster(tmp_path_factory.mktemp("etcd")) as members:
        yield next(iter(members))


class Candidate:
    def __init__(self, stack, folder, port, prepare):
        folder.mkdir(exist_ok=True)
        self.store, self.wire, self.reach = Store(folder), stack.enter_context(Wire(port)), 4
        prepare(self.store)
        urls = [f"http://127.0.0.1:{at}" for at in (free_port(), self.wire.port)]  # one is down
        spec = demo_fabric().to_spec() | {"name": folder.parent.name, "control": {"etcd": urls}}
        self.election = Election(
            make_fabric(spec), self.store, folder.name, lambda: self.reach, bool, bool
        )
        thread = threading.Thread(target=self.election.run, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(self.election.close)
        eventually(lambda: self.election.leader)


@pytest.fixture
def join(port, tmp_path):
    with ExitStack() as stack:
        yield lambda name, prepare=bool: Candidate(stack, tmp_path / name, port, prepare)


def record_changes(store, ids):
    for number in ids:
        assert store.record(Change(number, "ops", "why", (), (("r0", "r1"),), 2.0, "done"))


def test_the_standby_has_all_that_the_leader_stored_and_a_cut_leader_writes_nothing(join):
    def earlier_life(store):
        store.save_intent(DRAINED, "ops", "auto")
        record_changes(store, range(1, shared_log.ROWS_AT_ONCE + 20))

    first = join("first", earlier_life)
    eventually(lambda: first.election.is_sure)
    second = join("second")
    record_changes(first.store, [500])
    term = first.election.next_term(above=41)
    assert (term, second.election.next_term(above=0)) == (42, None)
    assert not second.store.save_intent(Intent(), "ops", "auto")
    assert not second.election.confirm()

    first.wire.cut = True
    eventually(lambda: second.election.is_sure)
    assert not first.election.is_sure
    assert not first.election.confirm()
    assert second.store.changes(999) == first.store.changes(999)
    assert (second.store.recall().intent, second.election.next_term(above=0)) == (DRAINED, 43)
    first.wire.cut = False
    assert not first.store.save_intent(Intent(), "ops", "auto")
    assert second.store.save_intent(Intent(frozen=True), "ops", "auto")
    eventually(lambda: first.store.recall().intent.frozen and first.election.tenure is None)


def test_a_store_with_another_past_is_set_aside_and_its_newer_orders_are_reported(join, tmp_path):
    first = join("first", lambda store: store.save_intent(DRAINED, "ops", "auto"))
    eventually(lambda: first.election.is_sure)
    second = join("second", lambda store: store.save_intent(Intent(frozen=True), "ops", "auto"))
    assert "newer orders" in eventually(lambda: list(second.election.problems()))[0]
    assert second.store.recall().intent == DRAINED
    assert list((tmp_path / "second").glob("state.sqlite.replaced-*"))


def test_the_lead_goes_to_a_standby_that_reaches_more_switches(join, monkeypatch):
    monkeypatch.setattr(election, "HAND_OVER_S", 0.3)
    first = join("first")
    eventually(lambda: first.election.is_sure)
    second, first.reach = join("second"), 3
    eventually(lambda: second.election.is_sure)
    assert not first.election.confirm()


def test_etcd_is_reached_over_tls_with_a_client_certificate(tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=lab -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    options = (
        "--cert-file",
        cert,
        "--key-file",
        key,
        "--trusted-ca-file",
        cert,
        "--client-cert-auth",
    )

    def grant(**control):
        urls = {"etcd": [f"https://127.0.0.1:{port}"], "etcd_ca_file": cert}
        with suppress(EtcdError):
            return Etcd(make_fabric(demo_fabric().to_spec() | {"control": urls | control})).grant(9)

    with etcd_cluster(tmp_path, scheme="https", options=options) as members:
        [port] = members
        eventually(lambda: grant(etcd_cert_file=cert, etcd_key_file=key), timeout_s=60)
        assert not grant()


@pytest.mark.parametrize("url", ["127.0.0.1:2379", "http://user:pw@host", "http://host:99999"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(FabricError, match=r"control\.etcd\.0: .*like http://"):
        make_fabric(demo_fabric().to_spec() | {"control": {"etcd": [url]}})
