"""Fill a run's page from what the run holds."""

from pathlib import Path, PurePath

from edgecnn.data.photos import SPLITS
from edgecnn.reports.confusion import confusion_matrix
from edgecnn.reports.devices import combined_table, device_tables, headline
from edgecnn.reports.export_text import (
    against_float,
    export_remarks,
    extra_format_remarks,
    operating_point_remarks,
    unsure_remarks,
)
from edgecnn.reports.heat_maps import embedded_map, map_key
from edgecnn.reports.pages import embedded, write_page
from edgecnn.reports.search import search_summary, search_table
from edgecnn.runs.assessment import assess_run, shipped_scores
from edgecnn.runs.folder import Run
from edgecnn.runs.tuned import describe_tuned
from edgecnn.runtime import text
from edgecnn.settings import METHODS, PATH_SETTINGS
from edgecnn.tasks.classification.error_rates import misses_and_false_alarms
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.review import GALLERY_PHOTOS


def write_report(run: Run) -> Path:
    """Write the run's report.html, and return its path."""
    record = run.record()
    manifest = run.manifest()
    common = {
        "name": text.printable(run.path.resolve().name),
        "data_name": " + ".join(PurePath(data).name for data in (record.data, *record.more_data)),
        "record": record,
        "settings": record.settings.model_dump(mode="json", exclude={*PATH_SETTINGS, "split_from"}),
        "history": run.history(),
        "tuned": describe_tuned(record.settings, record.tuned),
    }
    if record.kind == "encoder":
        write_page(run.report_file, "encoder.html", photos=len(manifest.unlabelled), **common)
        return run.report_file
    baseline = run.baseline()
    shipped = run.shipped_export()
    exports = run.exports()
    devices = device_tables(run)

    review = run.review()

    def heat_map(mistake: Mistake) -> str | None:
        stored = review and review.maps.get(map_key(mistake))
        return embedded_map(stored) if stored else None

    def picture(sha256: str) -> str | None:
        path = run.thumbnail_file(sha256)
        return embedded(path.read_bytes()) if path.is_file() else None

    write_page(
        run.report_file,
        "run.html",
        **common,
        assessment=assess_run(run),
        photos={split: len(manifest.in_split(split)) for split in SPLITS},
        search=run.search(),
        search_table=search_table,
        search_summary=search_summary,
        skipped=manifest.skipped,
        left_out=manifest.left_out,
        review=review,
        heat_map=heat_map,
        pool=manifest.pool,
        paths={entry.sha256: entry.path for entry in manifest.photos},
        picture=picture,
        gallery_photos=GALLERY_PHOTOS,
        unsure_remarks=unsure_remarks,
        operating_point_remarks=operating_point_remarks,
        misses_and_false_alarms=misses_and_false_alarms,
        against_float=against_float,
        methods=METHODS,
        export_remarks=export_remarks,
        exports=exports,
        baseline=baseline,
        confusion_matrix=confusion_matrix,
        shipped=shipped,
        test_scores=shipped_scores(run, shipped) if shipped else None,
        rejected=exports[-1] if exports and not exports[-1].verdict.passed else None,
        devices=devices,
        together=combined_table(devices),
        headline=headline(devices, shipped.files[-1].sha256) if shipped else None,
        extra_format_remarks=extra_format_remarks,
    )
    return run.report_file
