"""Fills a template. Everything is escaped, since names and labels come from users' files."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from typing import Any

import jinja2

from ppdm_mpi import __version__
from ppdm_mpi.report import formats
from ppdm_mpi.report.charts import bars


def render(package: str | None, template: str, seconds: Mapping[str, float], **values: Any) -> str:
    """A whole page."""
    today = date.today()
    frame: dict[str, Any] = {"version": __version__, "date": f"{today.day} {today:%B %Y}", "file_kind": None}
    frame |= dict.fromkeys(("name", "site_names", "rows")) | {"where": ()}
    timing = {"phases": bars(seconds.items(), formats.duration), "seconds": sum(seconds.values())}
    return fill(package, template, **frame | timing | values)


def render_findings(title: str, body: str, found: Mapping[str, Any], **frame: Any) -> str:
    """A page around sections that are filled already. `found` tells of the sites and their rows."""
    about = {key: found[key] for key in ("sites", "site_names", "rows", "where") if key in found}
    return render(__package__, "findings.html", {}, title=title, body=body, **about, **frame)


def fill(package: str | None, template: str, **values: Any) -> str:
    """One of this package's templates, which may use the report's."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(str(name)) for name in (package, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    for form in (formats.percent, formats.number, formats.signed, formats.duration, formats.some):
        environment.filters[form.__name__] = form
    environment.filters["whole"] = "{:,}".format
    return environment.get_template(template).render(**values)


def _shown(value: Any) -> Any:
    """Coordinates are rounded, and a character that could hide or reorder text is spelled out."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and not hasattr(value, "__html__") and not value.isprintable():
        return "".join(c if c.isprintable() or c in "\u200c\u200d" else repr(c)[1:-1] for c in value)
    return value
