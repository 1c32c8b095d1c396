"""Fill the page's template from what the run holds."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import ModuleType

import jinja2

from edgecnn import text
from edgecnn.bench.comparison import EMULATION_CAVEAT, span
from edgecnn.data.photos import SPLITS
from edgecnn.report.confusion import confusion_matrix
from edgecnn.report.devices import device_tables
from edgecnn.report.remarks import export_remarks
from edgecnn.runs.folder import Run
from edgecnn.settings import METHODS
from edgecnn.storage import write_bytes


def write_report(run: Run) -> Path:
    record, manifest, baseline = run.record(), run.manifest(), run.baseline()
    shipped, exports, devices = run.shipped_export(), run.exports(), device_tables(run)
    of_shipped = [
        table
        for table in devices
        if shipped and table.last.measurement.sha256 == shipped.files[-1].sha256
    ]
    # The headline comes from the fullest test, and from a real machine where there is one.
    headline = max(
        of_shipped,
        key=lambda table: (table.last.whole_test_split, not table.last.machine.emulated),
        default=None,
    )
    template = _environment().get_template("run.html")
    page = template.render(
        name=text.printable(run.path.resolve().name),
        data_name=PurePath(record.data).name,
        record=record,
        settings=record.settings.model_dump(mode="json", exclude={"weights"}),
        photos={split: len(manifest.side(split)) for split in SPLITS},
        skipped=manifest.skipped,
        history=run.history(),
        charts=_charts(),
        methods=METHODS,
        remarks_on=export_remarks,
        exports=exports,
        baseline=baseline,
        confusion=confusion_matrix(baseline.scores),
        shipped=shipped,
        rejected=exports[-1] if exports and not exports[-1].verdict.passed else None,
        devices=devices,
        headline=headline,
        emulation_caveat=EMULATION_CAVEAT,
    )
    write_bytes(run.report_file, page.encode())
    return run.report_file


def _charts() -> ModuleType | None:
    # A board's light install has no Matplotlib, which would replace the system's NumPy.
    return import_module("edgecnn.report.charts") if find_spec("matplotlib") else None


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgecnn.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = (text.counted, text.file_size, text.milliseconds, text.percent, text.points, span)
    environment.filters |= {function.__name__: function for function in (*formats, text.times)}
    return environment
