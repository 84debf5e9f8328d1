"""What the telemetry processes report about themselves, as `GET /v1/telemetry` shows it."""

from typing import TypedDict


class ProcessStatus(TypedDict):
    error: str | None


class ReceiverStatus(TypedDict):
    port: int | None  # None if this listener is turned off
    counts: dict[str, int]
    last_error: str | None


class CollectorStatus(ProcessStatus):
    collectd: ReceiverStatus
    sflow: ReceiverStatus


class PredictorStatus(ProcessStatus):
    series: int
    update_s: float | None  # how long the last forecast took
