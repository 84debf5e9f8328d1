"""KD-NO's actor and critic (section V-C), for DDPG (Lillicrap et al., 2016).

An action is the paper's, less its ports: a server for every VM, and a topology. The actor is
deterministic, and gives a share to each value of each element; the largest is taken. The critic
values a state with a whole action. The elements are integers, so Eq. 19's gradient of the critic in
the action is a finite difference: its value with one element changed, and the rest left alone.

Both networks share their weights over VMs, servers and racks, and see loads as shares of limits.
Neither is given Eq. 1: they learn what is costly from the rewards.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.scnn import perceptron

WIDTH = 32
MOST = 4.0  # loads are cut off at this many times their limit
PLACE_FEATURES = 12
FORBIDDEN = -1e4
STAY = 3.0  # added to the score of a VM's own server, so that an output of zero moves nothing


class States(NamedTuple):
    """A batch of states of one shape. Bytes are in units of a rack's mean electrical budget."""

    home: Tensor  # [batch, vms, servers], one-hot
    load: Tensor  # [batch, vms, 2]
    limit: Tensor  # [batch, servers, 2]
    need: Tensor  # [batch, vms, resources]
    room: Tensor  # [batch, servers, resources]
    allowed: Tensor  # [batch, vms, servers], by the rules that no other VM's move changes
    kept_apart: Tensor  # [batch, vms, vms]: 1 for two VMs that may not share a server
    traffic: Tensor  # [batch, vms, vms]
    rack: Tensor  # [batch, servers, racks], one-hot
    budget: Tensor  # [batch, racks], of each electrical port
    lit: Tensor  # [batch, racks, racks]: the budgets of today's circuits
    topologies: Tensor  # [batch, topologies, racks, racks]: the same for each choice


class Actions(NamedTuple):
    placement: Tensor  # [batch, ..., vms, servers], one-hot
    circuits: Tensor  # [batch, ..., racks, racks], as budgets


class Choice(NamedTuple):
    """The actor's action, and what it saw when it chose each element."""

    actions: Actions
    topology: Tensor  # [batch], its place in `States.topologies`
    places: Tensor  # [batch, vms, servers, features]
    legal: Tensor  # [batch, vms, servers]
    ports: Tensor  # [batch, topologies, racks, features]


def _port_loads(states: States, actions: Actions) -> Tensor:
    """For [batch, choices] actions, each rack's electrical load and its fullest circuit's."""
    at = torch.einsum("nkvs,nsr->nkvr", actions.placement, states.rack)
    sent = at.mT @ torch.einsum("nuv,nkvr->nkur", states.traffic, at)
    sent = sent * (1 - torch.eye(sent.shape[-1], device=sent.device))
    lit = actions.circuits > 0
    electrical = (sent * ~lit).sum(-1) / states.budget[:, None]
    optical = (sent * lit / actions.circuits.clamp(min=1e-9)).amax(-1)
    return torch.stack([electrical, optical], -1).clamp(max=MOST)


def _rewired(states: States, circuits: Tensor) -> Tensor:
    return ((circuits - states.lit[:, None]).abs().amax((-2, -1)) > 1e-4).float()


class Actor(nn.Module):
    """Eq. 17. It places the VMs in turn, so that two alike do not take the same free server."""

    def __init__(self) -> None:
        super().__init__()
        self.place = perceptron(2 * PLACE_FEATURES, 2 * WIDTH, WIDTH, 1)
        self.wire = perceptron(3, WIDTH, WIDTH, 1)

    def forward(self, choice: Choice) -> tuple[Tensor, Tensor]:
        """The log shares of each VM's servers, and of the topologies."""
        servers = self._scores(choice.places).masked_fill(~choice.legal, FORBIDDEN)
        return servers.log_softmax(-1), self.wire(choice.ports).sum((-2, -1)).log_softmax(-1)

    def _scores(self, places: Tensor) -> Tensor:
        return self.place(places)[..., 0] + STAY * places[..., PLACE_FEATURES - 1]

    @torch.no_grad()
    def choose(self, states: States, noise: tuple[Tensor, Tensor] | None = None) -> Choice:
        """`noise` is added to the scores of [batch, vms, servers] and [batch, topologies]."""
        placement, places, legal = states.home.clone(), [], []
        for vm in range(placement.shape[1]):
            placement[:, vm] = 0
            seen, may = _places_for(states, placement, vm)
            scores = self._scores(seen) + (noise[0][:, vm] if noise else 0)
            server = scores.masked_fill(~may, FORBIDDEN).argmax(-1, keepdim=True)
            placement[:, vm].scatter_(1, server, 1.0)
            places.append(seen)
            legal.append(may)
        loads = _port_loads(states, Actions(placement[:, None], states.topologies))
        rewired = _rewired(states, states.topologies)[..., None, None].expand_as(loads[..., :1])
        ports = torch.cat([loads, rewired], -1)
        topology = (self.wire(ports).sum((-2, -1)) + (noise[1] if noise else 0)).argmax(-1)
        circuits = states.topologies[torch.arange(len(topology)), topology]
        actions = Actions(placement, circuits)
        return Choice(actions, topology, torch.stack(places, 1), torch.stack(legal, 1), ports)


def _places_for(states: States, others: Tensor, vm: int) -> tuple[Tensor, Tensor]:
    """Each server as this VM would find it, beside its home; and whether it may go there."""
    home, on = states.home[:, vm], others.mT
    busy, own = on @ states.load / states.limit, states.load[:, vm, None] / states.limit
    at = others @ states.rack
    to_rack = at.mT @ (states.traffic[:, vm] + states.traffic[:, :, vm])[..., None] / 2
    leaving = states.traffic @ (others.sum(-1, keepdim=True) - at)
    by_rack = [
        to_rack,
        (states.lit > 0).float() @ to_rack,
        to_rack.sum(1, keepdim=True) - to_rack,
        (at * leaving).sum(1)[..., None],
    ]
    traffic = states.rack @ (torch.cat(by_rack, -1) / states.budget[..., None])
    parts = [busy, own, busy + own, traffic, on.sum(-1, keepdim=True) / 3, home[..., None]]
    seen = torch.cat(parts, -1).clamp(max=MOST)
    fits = (on @ states.need + states.need[:, vm, None] <= states.room).all(-1)
    apart = (states.kept_apart[:, vm, None] @ others)[:, 0] == 0
    may = (states.allowed[:, vm] & fits & apart) | (home > 0)
    return torch.cat([seen, (home[:, None] @ seen).expand_as(seen)], -1), may


class Critic(nn.Module):
    """Q(S, A): a term for each server, one for each rack, and one for the changes."""

    def __init__(self) -> None:
        super().__init__()
        self.server = perceptron(2, WIDTH, WIDTH, 2)
        self.rack = perceptron(2, WIDTH, WIDTH, 1)
        self.changes = nn.Linear(2, 1)

    def forward(self, states: States, actions: Actions) -> Tensor:
        """[batch, choices] actions to as many values."""
        placement = actions.placement
        load = torch.einsum("nkvs,nvl->nksl", placement, states.load) / states.limit[:, None]
        alone, for_each = self.server(2 * load.clamp(max=MOST) - 2).unbind(-1)
        racks = self.rack(2 * _port_loads(states, actions) - 2).sum((-2, -1))
        moves = (placement * (1 - states.home[:, None])).sum((-2, -1))
        rewired = _rewired(states, actions.circuits)
        changes = self.changes(torch.stack(torch.broadcast_tensors(moves, rewired), -1))
        return (alone + for_each * placement.sum(-2)).sum(-1) + racks + changes[..., 0]

    def value(self, states: States, actions: Actions) -> Tensor:
        """Of one action in each state."""
        return self.forward(states, Actions(*(part[:, None] for part in actions)))[:, 0]

    @torch.no_grad()
    def gradient(self, states: States, actions: Actions) -> tuple[Tensor, Tensor]:
        """The value with each VM on each server, and with each topology."""
        placement, (_, vms, servers) = actions.placement[:, None], actions.placement.shape
        entry = torch.eye(vms * servers, device=placement.device).unflatten(1, (vms, servers))
        changed = placement * (1 - entry.sum(-1, keepdim=True)) + entry
        moved = self.forward(states, Actions(changed, actions.circuits[:, None]))
        rewired = self.forward(states, Actions(placement, states.topologies))
        return moved.unflatten(1, (vms, servers)), rewired


class Ddpg(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.actor, self.critic = Actor(), Critic()


@torch.no_grad()
def soft_update(follower: nn.Module, leader: nn.Module, share: float) -> None:
    """Moves the follower's weights this share of the way to the leader's."""
    for own, theirs in zip(follower.parameters(), leader.parameters(), strict=True):
        own.lerp_(theirs, share)
