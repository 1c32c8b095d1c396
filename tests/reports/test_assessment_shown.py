"""The assessment opens every page, ends every summary, and keeps green off a bad model."""

import io
import re
from dataclasses import replace

from rich.console import Console

from edgecnn.cli.summaries import show_train
from edgecnn.storage import to_json, write_record
from edgecnn.tasks.assessment import HEADLINES
from edgecnn.tasks.classification.confidence import Answered
from edgecnn.workflows.report import report
from edgecnn.workflows.train import train_result


def banners(page):
    return re.findall(r'class="banner([^"]*)"', page.read_text())


def test_a_good_run_opens_in_green(run):
    result = report(run.path)
    assert banners(result.report) == [" assessment good", " good"]
    assert to_json(result)["assessment"]["grade"] == "good"


def test_a_file_that_passed_its_gate_but_is_mostly_unsure_is_never_green(run, exported):
    export = run.shipped_export()
    unsure = replace(export.unsure, test=Answered(images=100, answered=9, right=8))
    [record_file] = run.path.glob("exports/*/export.json")
    write_record(record_file, replace(export, unsure=unsure))

    page = report(run.path).report
    assert banners(page) == [" assessment bad", " plain"]
    assert 'class="up"' not in page.read_text()
    assert "misses the target of 95% precision" in page.read_text()
    assert banners(report(run.path, exported.path).report)[0] == " bad"

    screen = io.StringIO()
    show_train(Console(file=screen, markup=False, width=200), train_result(run))
    ending = screen.getvalue().partition(HEADLINES["poor"])[2]
    assert "It is unsure of 91.0% of the photos" in ending
    assert "Next:" not in ending
