"""The report as one HTML page that needs no other file."""

from __future__ import annotations

from importlib.resources import files

import jinja2

from hybrid_dcn.report.report import NETWORKS, Report
from hybrid_dcn.report.timeline import timeline
from hybrid_dcn.report.trace import BUSY_SHARE, NTH_BUSIEST
from hybrid_dcn.report.verdict import percent


def page(report: Report, trace_name: str) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": percent, "times": "{:.2f}\N{MULTIPLICATION SIGN}".format}
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        report=report,
        found=report.findings,
        trace_name=trace_name,
        networks=NETWORKS,
        chart=timeline(report.findings, report.series.times),
        busy_share=BUSY_SHARE,
        nth_busiest=NTH_BUSIEST,
    )
