"""Decisions, migrations and the cluster, as users see them."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, Field


class Move(BaseModel):
    vm: str
    source: str
    target: str
    reason: str


class HotSpots(BaseModel):
    cost: float
    expected_cost: float = Field(description="Over the periods ahead; with none, it is `cost`.")
    degraded: list[str] = Field(description="The VMs on overloaded servers.")
    congested: list[str] = Field(description="The congested ports.")


class Report(BaseModel):
    placement: dict[str, str]
    circuits: list[tuple[str, str]]
    optical: list[tuple[str, str]] = Field(description="The VM pairs that are sent by circuit.")
    cost: float = Field(description="KD-NO's Eq. 1.")
    moves: list[Move] = Field(description="The migrations, in an order that overfills no server.")
    rewired: bool
    before: HotSpots = Field(description="If nothing were done.")
    after: HotSpots
    breaches: dict[str, str] = Field(description="The VMs that still break a rule, and which.")
    planner: str
    optimal: bool = Field(description="Whether the solver proved it so.")
    decision_ms: float


MigrationState = Literal[
    "waiting", "running", "done", "failed", "timed out", "cancelled", "unknown"
]


class Migration(Move):
    id: int
    who: str
    state: MigrationState
    detail: str
    started_s: float | None = Field(description="Unix time.")
    ended_s: float | None


class ServerView(BaseModel):
    rack: str
    maintenance: bool
    cpu_load: float = Field(0, description="Forecast for this cycle, of the VMs that it has now.")
    cpu_limit: float
    io_load: float = 0
    io_limit: float
    vms: list[str] = []


class CircuitOrigin(BaseModel):
    racks: tuple[str, str]
    by: str = Field(description="operator, ddpg, fpnn, or the name of another planner.")


class Advice(Report):
    id: int
    time_s: float = Field(description="Unix time.")
    awaits_approval: bool


class Status(BaseModel):
    driver: str
    acting: bool = Field(description="Whether moves are made without approval.")
    servers: dict[str, ServerView] = {}
    circuits: list[CircuitOrigin] = Field([], description="Those that are lit.")
    decision: Advice | None = Field(None, description="The latest.")
    migrations: list[Migration] = Field([], description="The latest first.")
    lessons: int = Field(0, description="How often the learner has improved the agent.")
    problems: list[str] = []
