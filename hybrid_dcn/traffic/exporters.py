"""Counting a flow once when it was measured at several places.

An observation point is an exporter, with its data source and direction where the file has them.
Every switch on a path may report the same flow, and one switch may report it at ingress and at
egress. Points that report different flows, such as two spines, add up.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

# Exporters' clocks and timeouts differ. More slack would hide a flow that moved to another path.
CLOCK_SLACK_S = 30.0
SAME_RECORD_S = 1.0  # with no exporter named, two records of a flow must start this close


def once_a_flow(
    flow: np.ndarray, point: np.ndarray, size: np.ndarray, start_s: np.ndarray, end_s: np.ndarray
) -> np.ndarray:
    """Which complete records count: those of the point that saw most of the flow, while it did."""
    rows = pd.DataFrame(
        {"flow": flow, "point": point, "size": size, "start": start_s, "end": end_s}
    )
    counted = (rows.groupby("flow")["point"].transform("nunique") == 1).to_numpy(copy=True)
    rows = rows[~counted]
    while len(rows):
        seen = rows.groupby(["flow", "point"], as_index=False).agg(
            size=("size", "sum"), start=("start", "min"), end=("end", "max")
        )
        fullest = seen.sort_values("size").drop_duplicates("flow", keep="last").set_index("flow")
        best = fullest.loc[rows["flow"]].set_axis(rows.index)
        own = rows["point"] == best["point"]
        counted[rows.index[own]] = True
        earlier = rows["end"] < best["start"] - CLOCK_SLACK_S
        rows = rows[~own & (earlier | (rows["start"] > best["end"] + CLOCK_SLACK_S))]
    return counted


def once_a_path(
    flow: np.ndarray, point: np.ndarray, size: np.ndarray, pair: np.ndarray
) -> np.ndarray:
    """Which sampled records count. Each pair of racks keeps points that share no flow.

    Choosing for each flow would overcount: a small flow is sampled at one hop or another by chance,
    so it would count once for every hop.
    """
    place = pd.factorize(pair * (point.max() + 1) + point)[0]
    sightings = pd.DataFrame({"flow": flow, "place": place}).drop_duplicates()
    shared = sightings[sightings.duplicated("flow", keep=False)]
    flows_at = defaultdict(set)
    for each, at in zip(shared["flow"].tolist(), shared["place"].tolist(), strict=True):
        flows_at[at].add(each)
    seen = np.bincount(place, size)
    kept, covered = np.ones(len(seen), bool), set[int]()
    for at in sorted(flows_at, key=lambda at: -seen[at]):
        kept[at] = covered.isdisjoint(flows_at[at])
        if kept[at]:
            covered |= flows_at[at]
    return kept[place]


def without_overlaps(flow: np.ndarray, start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
    """Which records count where no exporter is named. One exporter's records never overlap."""
    order = np.lexsort((start_s, flow))
    flow, start_s, end_s = flow[order], start_s[order], end_s[order]
    close = np.diff(start_s) <= SAME_RECORD_S
    overlap_s = np.minimum(end_s[:-1], end_s[1:]) - start_s[1:]
    repeats = (np.diff(flow) == 0) & (overlap_s > 0) & (close | (overlap_s > CLOCK_SLACK_S))
    counted = np.ones(len(flow), bool)
    counted[order[1:][repeats]] = False
    return counted
