"""Announces a torch.distributed job's ring for as long as it trains.

with announced("my-job", this_hosts_address):
    train()
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist

from hybrid_dcn import Client


@contextmanager
def announced(name: str, address: str, kind: str = "ring") -> Iterator[None]:
    hosts = [""] * dist.get_world_size()
    dist.all_gather_object(hosts, address)
    path, first = f"/v1/announcements/{name}", dist.get_rank() == 0
    if first:
        Client().send("PUT", path, {"collective": {"kind": kind, "hosts": hosts}, "seconds": 86400})
    try:
        yield
    finally:
        if first:
            Client().send("DELETE", path)
