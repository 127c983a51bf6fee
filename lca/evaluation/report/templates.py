"""Rendering a page from the templates beside this file."""

from pathlib import Path
from typing import Any

import jinja2

from lca.evaluation.report.findings import tone
from lca.evaluation.summary import RESAMPLES


def render(name: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"tone": tone, "points": lambda value: "–" if value is None else f"{100 * value:.1f}"}
    return environment.get_template(name).render(resamples=RESAMPLES, **values)
