"""The commands that should feel instant, from a cold start, and reading a fabric file."""

import sys
from functools import cache

import yaml

from timing import XWEAVER, Row, call, command, xweaver
from topologies import load_fabric
from topologies.fabric import MAX_RACKS

COMPLETING = "_XWEAVER_COMPLETE=complete_bash", "COMP_WORDS=xweaver un", "COMP_CWORD=1"
BARE_TYPER = "import typer; typer.run(lambda number=1: None)"


def quickest(measure, *words, **options):
    return min(measure(*words, **options) for _ in range(3))


@cache
def typer_alone():
    return "an empty Typer program", quickest(command, sys.executable, "-c", BARE_TYPER).seconds


def loading(file):
    return lambda: load_fabric(file)


def parsing(file):
    return lambda: yaml.load(file.read_bytes(), yaml.CSafeLoader)


def rows(folder):
    floor = typer_alone()
    yield Row("--help", "CLI", "", quickest(xweaver, "--help"), *floor)
    yield Row("shell completion", "CLI", "", quickest(command, "env", *COMPLETING, XWEAVER), *floor)
    site = "--spines", 7, "--optical-ports", 2, "--ocs", "polatis-tl1://127.0.0.1", "--force"
    for racks in (8, 256, MAX_RACKS):
        file, size = folder / f"{racks}.yaml", f"{racks:,} racks, spelled out"
        written = quickest(xweaver, "init", file, "--racks", racks, *site)
        yield Row("init", "CLI", size, written, *floor)
        yield Row("check", "CLI", size, quickest(xweaver, "check", file), *floor)
        parsed = "PyYAML in C, checking nothing", call(parsing, file).seconds
        yield Row("load_fabric", "Python", size, call(loading, file), *parsed)
    file.write_text("racks: 2560\nfixed: {kind: ring, gbps: 10}\n")
    refusal = xweaver("check", file, exits=2)
    yield Row("check", "CLI", "2,560 racks: refused", refusal)
