"""Phrases that messages share."""

from collections.abc import Sequence

MOST_NAMED = 12
LOG_TIME = "%Y-%m-%dT%H:%M:%S%z"


def some(items: Sequence[str | Sequence[str]]) -> str:
    """Names, or circuits."""
    names = [item if isinstance(item, str) else " - ".join(item) for item in items]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more or "none"
