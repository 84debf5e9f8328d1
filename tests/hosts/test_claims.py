"""Who gets an address, and for how long a host is remembered."""

from ipaddress import ip_address

import pytest

from hybrid_dcn.dataplane.openflow import host_table, packets
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.storms import PUNTS_PER_S
from hybrid_dcn.domain.host import Host


def problems(site):
    return site.plant.controller.dataplane.state().problems


def rules(site):
    return {name: set(switch.flows) for name, switch in site.network.switches.items()}


@pytest.mark.parametrize("thief_at", ["r1:2", "r2:3"])
@pytest.mark.parametrize("address", ["10.0.2.2", "fd00:2::2"])
def test_a_borrowed_address_stays_with_its_owner(site, address, thief_at):
    client, neighbour = site.add("r0:2", "10.0.0.2", "fd00::2"), site.add("r2:4", "10.0.2.4")
    owner, thief = site.add("r2:2", address), site.add(thief_at, address)
    assert not site.run(2, until=lambda: site.place_of(address) != "r2:2")
    [problem] = problems(site)
    assert all(fact in problem for fact in (address, "r2:2", thief_at))
    assert client.reaches(owner)
    assert neighbour.cache[ip_address(address)] == owner.mac
    site.remove(thief)
    site.run(35)
    assert (site.place_of(address), problems(site), len(site.hosts.conflicts)) == ("r2:2", (), 1)


def test_an_owner_that_never_spoke_is_asked_too(site):
    site.add("r2:2", "10.0.2.2", silent=True)
    site.add("r1:2", "10.0.2.2")
    assert not site.run(2, until=lambda: site.place_of("10.0.2.2") == "r1:2")
    assert site.place_of("10.0.2.2") == "r2:2"


@pytest.mark.parametrize("absent_s, thief_stays", [(5, True), (100, False)])
def test_an_owner_that_was_away_gets_its_address_back(site, absent_s, thief_stays):
    owner = site.add("r2:2", "10.0.2.2")
    owner.addresses.clear()
    thief = site.add("r1:2", "10.0.2.2")
    site.run(absent_s)
    assert site.place_of("10.0.2.2") == "r1:2"
    owner.addresses.append(ip_address("10.0.2.2"))
    if not thief_stays:
        site.remove(thief)
    assert site.run(4.5, until=lambda: site.place_of("10.0.2.2") == "r2:2")


def test_a_cloned_mac_holds_an_address_only_for_a_moment(site):
    owner = site.add("r2:2", "10.0.2.2")
    site.add("r1:2", "10.0.2.2", mac=owner.mac)
    site.run(0.1)
    assert not site.run(10, until=lambda: site.place_of("10.0.2.2") != "r2:2")
    assert problems(site)


def test_the_routers_and_bound_addresses_cannot_be_taken(make_site):
    site = make_site(bindings={"10.0.1.2": "r1:2"})
    neighbour = site.add("r1:4", "10.0.1.4")
    for address in ("10.0.1.2", "10.0.1.254", "fd00:1::1"):
        thief = site.add("r1:3", address)
        assert site.place_of(address) is None
        assert neighbour.cache.get(ip_address(address)) != thief.mac
        assert any(address in problem and "r1:3" in problem for problem in problems(site))
    owner = site.add("r1:2", "10.0.1.2")
    assert (site.place_of("10.0.1.2"), neighbour.resolve("10.0.1.2")) == ("r1:2", owner.mac)


@pytest.mark.parametrize("by", ["rarp", "arp"])
def test_a_vm_that_migrates_is_followed_at_once(make_site, profile, by):
    site = make_site(profile)
    peer, vm = site.add("r1:3", "10.0.1.3", "fd00:1::3"), site.add("r1:2", "10.0.1.2", "fd00:1::2")
    site.move(vm, "r2:2")
    vm.announce() if by == "arp" else vm.send(packets.BROADCAST, packets.RARP, bytes(28))
    site.run(0.02)
    assert [site.place_of(address) for address in vm.addresses] == ["r2:2"] * 2
    assert peer.reaches(vm, mac=vm.mac), "by the MAC that it had cached"
    assert vm.reaches(peer, mac=peer.mac)
    assert (vm.resolve("10.0.1.3"), vm.resolve("10.0.1.254")) == (FABRIC_MAC, FABRIC_MAC)
    site.plant.start().settle()
    assert (site.place_of("10.0.1.2"), problems(site)) == ("r2:2", ())


@pytest.mark.parametrize("backup_at", ["r1:3", "r2:2"])
def test_an_address_fails_over_and_back(site, backup_at):
    shared, neighbour = ip_address("10.0.1.100"), site.add("r1:4", "10.0.1.4")
    old, new = site.add("r1:2", "10.0.1.2", shared), site.add(backup_at, silent=True)
    for _ in range(2):
        old.addresses.remove(shared)
        new.addresses.append(shared)
        new.announce(shared)
        assert site.run(0.3, until=lambda new=new: site.place_of(shared) == str(new.port))
        site.run(0.05)
        assert neighbour.reaches(new, shared, mac=neighbour.cache[shared])
        site.run(5)
        old, new = new, old
    assert not site.hosts.conflicts


def test_an_address_that_moves_unannounced_is_found(site):
    client, old = site.add("r0:2", "10.0.0.2"), site.add("r1:2", "10.0.1.2")
    site.remove(old)
    new = site.add("r1:3", "10.0.1.2", silent=True)
    site.run(4.5)
    assert client.reaches(new)


def test_a_backup_port_in_another_rack_takes_over_unannounced(make_site):
    site = make_site(bindings={"10.0.1.2": ["r1:2", "r2:2"]})
    client, server = site.add("r0:2", "10.0.0.2"), site.add("r1:2", "10.0.1.2")
    site.move(server, "r2:2")
    site.network.events.append(
        m.PortChanged(site.plant.fabric.racks["r1"].dpid, m.PortState(2, False))
    )
    site.run(0.05)
    assert client.reaches(server)


def come_and_go(site, count, each_s):
    for n in range(count):
        machine = site.add(f"r{n % 3}:2", f"fd00:{n % 3}::{n + 2:x}", silent=True)
        machine.announce()
        site.run(each_s)
        site.remove(machine)
        site.seen.clear()


def test_hosts_that_come_and_go_leave_the_tables_as_they_were(site, long):
    before, known = rules(site), dict(site.hosts.known)
    site.plant.check = lambda *_, **__: None  # tracing every pair after every message is slow
    count = 10_000 if long else 300
    come_and_go(site, count, 0.05)
    assert rules(site) != before
    site.run(90)
    assert (rules(site), site.hosts.known) == (before, known)
    assert len(site.hosts.table.stations) == len(known)


def test_a_full_switch_makes_room(site):
    for switch in site.network.switches.values():
        switch.most_rules = len(switch.flows) + 60
    come_and_go(site, 60, 0.02)
    client, new = site.add("r0:3", "10.0.0.3"), site.add("r1:3", "10.0.1.3")
    site.run(10)
    site.plant.kill()
    assert client.reaches(new)


def test_no_host_is_forgotten_while_its_switch_cannot_be_asked(site):
    site.add("r1:2", "10.0.1.2")
    site.plant.disconnect("r1")
    site.run(100)
    assert site.place_of("10.0.1.2") == "r1:2"


def test_the_answers_from_one_port_would_pass_its_meter(site):
    hypervisor = site.add("r0:2", *(f"fd00::{n:x}" for n in range(2, 400)), silent=True)
    for address in hypervisor.addresses:
        site.hosts._accept(
            Host(address, hypervisor.mac, "r0", 2)
        )  # all at once, as after a restart
    for _ in range(12):
        site.seen.clear()
        site.run(1)
        assert len(site.seen[hypervisor.port]) <= PUNTS_PER_S
    assert not any(map(site.hosts._ageing.is_doubted, hypervisor.addresses))


def test_a_mac_that_two_racks_use_moves_only_in_its_own(site):
    virtual = "00:00:5e:00:01:07"
    _, master = (site.add(f"r{n}:2", f"10.0.{n}.100", mac=virtual) for n in (0, 1))
    site.move(master, "r1:3")
    master.announce()
    assert not site.run(1, until=lambda: site.place_of("10.0.0.100") != "r0:2")
    assert site.place_of("10.0.1.100") == "r1:3"


def test_one_port_cannot_fill_its_rack(site, monkeypatch):
    monkeypatch.setattr(host_table, "MOST_HOSTS_A_PORT", 5)
    site.add("r0:2", *(f"10.0.0.{n}" for n in range(10, 30)))
    site.add("r0:3", "10.0.0.3")
    assert sum(host.rack == "r0" for host in site.hosts.known.values()) == 1 + 5 + 1
