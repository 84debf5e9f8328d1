"""SNDlib's native text and its XML, which both hold a network and its demands."""

from __future__ import annotations

import re
from typing import NamedTuple
from xml.etree import ElementTree

_MARK = re.compile(rb"\?SNDlib native format|<network[^>]*sndlib\.zib\.de")


class Sndlib(NamedTuple):
    """Numbers are still text."""

    meta: dict[str, str]  # such as unit, time and granularity
    nodes: list[str]
    links: list[tuple[str, str, str]]  # the ends and the installed capacity, which may be empty
    demands: list[tuple[str, str, str]]  # source, target and value


def is_sndlib(data: bytes) -> bool:
    return bool(_MARK.search(data[:1024]))


def read_sndlib(data: bytes) -> Sndlib:
    """Raises ValueError for a malformed file."""
    if b"?SNDlib" in data[:1024]:
        return _native(data.decode("utf-8-sig", "replace"))
    try:
        root = ElementTree.fromstring(data.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None

    def rows(tag: str, value: str) -> list[tuple[str, str, str]]:
        def text(element: ElementTree.Element, path: str) -> str:
            return element.findtext(f"{{*}}{path}", "").strip()

        found = root.iterfind(f".//{{*}}{tag}")
        return [(text(each, "source"), text(each, "target"), text(each, value)) for each in found]

    meta = {e.tag.rpartition("}")[2]: (e.text or "").strip() for e in root.iterfind("{*}meta/*")}
    nodes = [node.get("id", "") for node in root.iterfind(".//{*}node")]
    links = rows("link", "preInstalledModule/{*}capacity")
    return Sndlib(meta, nodes, links, rows("demand", "demandValue"))


def _native(text: str) -> Sndlib:
    if text.count("?SNDlib") > 1:
        raise ValueError("several files have been joined; give one")
    sections: dict[str, list[list[str]]] = {}
    current = None
    for line in re.sub(r"#.*", "", text).splitlines():
        words = re.findall(r"[^\s()=]+", line)
        if current is None and line.rstrip().endswith("(") and words:
            current = sections.setdefault(words[0], [])
        elif line.strip() == ")":
            current = None
        elif current is not None and words:
            current.append(words)
    if current is not None:
        raise ValueError("its last section is never closed")

    def rows(section: str, value: int) -> list[tuple[str, str, str]]:
        for words in sections.get(section, []):
            if len(words) <= value:
                raise ValueError(f"{words[0][:60]!r} in {section} has too few fields")
        return [(words[1], words[2], words[value]) for words in sections.get(section, [])]

    meta = {words[0]: " ".join(words[1:]) for words in sections.get("META", [])}
    nodes = [words[0] for words in sections.get("NODES", [])]
    return Sndlib(meta, nodes, rows("LINKS", 3), rows("DEMANDS", 4))
