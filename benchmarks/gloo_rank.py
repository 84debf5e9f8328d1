"""One rank of torch.distributed jobs in a row, each with new connections. Prints their times."""

import os
import sys
import time

import torch
import torch.distributed as dist

STEPS = 3

folder, ranks, jobs, size, rank = sys.argv[1], *map(int, sys.argv[2:6])
os.environ["GLOO_SOCKET_IFNAME"] = f"{sys.argv[6]}-eth0"
for job in range(jobs + 1):
    dist.init_process_group("gloo", f"file://{folder}/{job}", rank=rank, world_size=ranks)
    values = torch.ones(size // 4)
    dist.barrier()
    started = time.monotonic()
    for _ in range(STEPS):
        if job < jobs:
            dist.all_reduce(values)
        else:
            dist.all_to_all_single(torch.empty(size // 2), values.repeat(2))
    print(time.monotonic() - started, flush=True)
    dist.destroy_process_group()
