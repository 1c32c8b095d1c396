"""What every page shares: where it goes, its templates, its charts and its pictures."""

import base64
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import jinja2

from edgecnn.benchmark import remarks
from edgecnn.file_marks import is_own_page, signed_page
from edgecnn.runs.placing import refuse_among_photos
from edgecnn.runtime import text
from edgecnn.runtime.errors import InputError
from edgecnn.storage import refuse_overwriting, set_aside, write_bytes

_FILTERS = (
    text.counted,
    text.file_size,
    text.listed,
    text.milliseconds,
    text.percent,
    text.points,
    text.times,
    text.span,
)
_SECTION = re.compile(
    r'<section(?: id="(?P<id>[^"]*)")?(?P<rest>[^>]*>\s*<h2>(?P<title>[^<]*)</h2>)'
)


def page_path(out: Path | None, name: str, data: Path | None) -> Path:
    """Return where a page goes, and refuse a place that holds some other file.

    By default that is the working directory, or above the photos if that is among them.
    """
    data = data and data.resolve()
    if out is None:
        folder = data.parent if data and Path.cwd().is_relative_to(data) else Path()
        page = folder / f"{name}.html"
    else:
        page = out if out.suffix.lower() in (".html", ".htm") else out / f"{name}.html"
    if page.parent.is_file():
        raise InputError(f"{out} is a file and not a page. Give --out a name that ends in .html.")
    if data:
        refuse_among_photos(page, data)
    if not _may_replace(page):
        refuse_overwriting(page, "Move it, or choose another place with --out.")
    return page


def write_page(path: Path, template: str, **values: object) -> None:
    """Render a template to `path`. A file there that edgecnn did not write is set aside."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgecnn.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    # A board's light install has no Matplotlib, which would replace the system's NumPy.
    for name in ("charts", "curves"):
        values[name] = import_module(f"edgecnn.reports.{name}") if find_spec("matplotlib") else None
    page = _with_contents(
        environment.get_template(template).render(bench_remarks=remarks, **values)
    )
    if not _may_replace(path):
        set_aside(path)
    write_bytes(path, signed_page(page.encode(errors="backslashreplace")))


def embedded(jpeg: bytes | None) -> str | None:
    """Return a JPEG as a data URI, so that the page needs no other file."""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else None


def _with_contents(page: str) -> str:
    """List the page's sections where it has a place for that, and give each one an id.

    Users' text has been escaped by now, so only the templates' own markup can match.
    """
    links: list[str] = []

    def link(section: re.Match[str]) -> str:
        name = section["id"] or f"section-{len(links) + 1}"
        links.append(f'<a href="#{name}">{section["title"]}</a>')
        return f'<section id="{name}"{section["rest"]}'

    page = _SECTION.sub(link, page)
    return page.replace("<nav></nav>", f'<nav aria-label="Contents">{" ".join(links)}</nav>')


def _may_replace(path: Path) -> bool:
    is_empty = path.is_file() and not path.stat().st_size  # as `mktemp` leaves one
    return not path.exists() or is_empty or is_own_page(path)
