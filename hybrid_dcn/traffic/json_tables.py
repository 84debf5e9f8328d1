"""JSON as a table: records, JSON Lines, and the answers of Prometheus's query API."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np
import pandas as pd

from hybrid_dcn.traffic.table import MAX_LINES, Source, Table

Record = dict[str, object]
METRIC_NAME, SAMPLE_TIME, SAMPLE_VALUE = "__name__", "time", "value"
BATCH_RECORDS = 50_000  # bounds the memory that unwanted fields take
_OBJECTS = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_PROMETHEUS = re.compile(rb'"resultType"\s*:|"status"\s*:\s*"error"')
_BETWEEN = re.compile(r"[\s,\[\]]*")
# Numbers stay text, so that they pass the same checks as a CSV's.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def is_json_objects(source: Source) -> bool:
    return bool(_OBJECTS.match(source.data))


def is_prometheus(source: Source) -> bool:
    return is_json_objects(source) and bool(_PROMETHEUS.search(source.data[:4096]))


def read_records(source: Source, wanted: Callable[[str, str], bool] | None = None) -> Table:
    """A column for each field. `wanted` is asked with a field's name and its first value."""
    records, batches, rows = _records(source), [], 0
    while batch := list(islice(records, BATCH_RECORDS)):
        if (rows := rows + len(batch)) > MAX_LINES:
            raise source.mistake(f"the limit is {MAX_LINES:,} records; split it up")
        if any(isinstance(value, dict) for value in batch[0].values()):
            batch = [dict(_flattened(record)) for record in batch]
        names = dict.fromkeys(chain.from_iterable(batch))
        kept = [name for name in names if not wanted or wanted(name, _text(batch[0].get(name)))]
        columns = {name: [_text(record.get(name)) for record in batch] for name in kept}
        batches.append(pd.DataFrame(columns, range(len(batch)), dtype=object))
    if not batches:
        raise source.mistake("there are no records")
    frame = pd.concat(batches).fillna("")
    return source.table_of(list(frame), frame.to_numpy(object))


def read_prometheus(source: Source) -> Table:
    """A row for each sample: its series' labels, its time and its value."""
    answer = next(_objects(source))
    if answer.get("status") == "error":
        raise source.mistake(
            f"Prometheus answered with an error: {_text(answer.get('error'))[:200]}"
        )
    try:
        data = answer.get("data", answer)
        found = [
            (dict(each["metric"]), each["values"] if "values" in each else [each["value"]])
            for each in data["result"]  # type: ignore[index]
        ]
        labels = sorted({name for metric, _ in found for name in metric})
        rows = [
            (*named, _text(time), _text(value))
            for metric, samples in found
            for named in [[_text(metric.get(name)) for name in labels]]
            for time, value in samples
        ]
    except (KeyError, TypeError, ValueError):
        raise source.mistake("expected Prometheus's answer to `query_range` or `query`") from None
    if not rows:
        raise source.mistake("the query found no samples")
    return source.table_of([*labels, SAMPLE_TIME, SAMPLE_VALUE], np.array(rows, object))


def _records(source: Source) -> Iterator[Record]:
    """A lone object with one list of objects, such as `{"flows": [...]}`, stands for that list."""
    objects = _objects(source)
    first = list(islice(objects, 2))
    lists = [
        value
        for value in first[0].values()
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value)
    ]
    return iter(lists[0]) if len(first) == len(lists) == 1 else chain(first, objects)


def _objects(source: Source) -> Iterator[Record]:
    """Each object at the top, whether they are in a list, one a line, or in files joined."""
    text, at = source.lines().read(), 0
    while (between := _BETWEEN.match(text, at)) and between.end() < len(text):
        try:
            found, at = _DECODER.raw_decode(text, between.end())
        except json.JSONDecodeError as error:
            raise source.mistake(f"this is not valid JSON: {error.msg}", error.lineno) from None
        except RecursionError:
            raise source.mistake("the JSON nests too deeply") from None
        if not isinstance(found, dict):
            raise source.mistake("expected a JSON object", text.count("\n", 0, at) + 1)
        yield found


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
