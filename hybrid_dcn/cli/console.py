"""Progress and notes, on standard error so that standard output can carry JSON alone."""

from rich.console import Console

notes = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
