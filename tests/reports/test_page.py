import re
from html import escape

from edgecnn.reports.confusion import MOST_CLASSES, confusion_matrix
from edgecnn.runs.folder import INT8_FILE
from edgecnn.tasks.classification.metrics import score_classifier
from edgecnn.workflows.bench import bench
from edgecnn.workflows.report import report
from tests.support import CORNERS, browser, in_chromium, labelled


def test_the_page_stands_alone_and_class_names_stay_text(run, tmp_path):
    result = bench()
    dom = in_chromium(run.report_file.rename(tmp_path / "alone.html"))
    for heading in ("passed the accuracy gate", "Measured on local", "Float against int8"):
        assert heading in dom
    assert f"{result.results[1].accuracy:.1%}" in dom
    for label in CORNERS:
        assert f">{escape(label)}</th>" in dom
    sources = re.findall(r'<\w+[^<>]* (?:src|href)="([^"]*)"', dom)
    assert [source[:18] for source in sources].count("data:image/svg+xml") == 5 + len(CORNERS)
    assert all(source.startswith(("data:image/", "#")) for source in sources)
    assert not re.search(r"<script|url\(|@import", dom)


def test_a_benchmark_belongs_to_the_file_that_was_measured(run):
    bench([run.path / INT8_FILE])
    assert "Measured on local" in run.report_file.read_text()
    with (run.path / INT8_FILE).open("ab") as stream:
        stream.write(b"\0")
    page = report().report.read_text()
    assert "Measured on local" not in page
    assert "passed the accuracy gate" not in page


def test_a_large_matrix_shows_the_weakest_classes_and_rows_still_sum_to_one():
    targets = 4 * list(range(60))
    answers = [[0 if target >= 50 and n >= 60 else target] for n, target in enumerate(targets)]
    matrix = confusion_matrix(score_classifier(answers, labelled(targets, 60)))
    assert len(matrix.rows) == MOST_CLASSES
    assert {f"c{n}" for n in range(50, 60)} <= {label for label, _ in matrix.rows}
    assert all(sum(cell.share for cell in cells) == 1 for _, cells in matrix.rows)


def test_the_page_can_be_found_around_and_read_on_a_phone(run):
    bench()
    with browser() as page:
        metrics = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        page.get(run.report_file.absolute().as_uri())

        def find(selector):
            return page.find_elements("css selector", selector)

        targets = [link.get_attribute("hash") for link in find("nav a")]
        assert [find(f"{target} h2")[0].text for target in targets] == [
            a.text for a in find("nav a")
        ]
        assert len(targets) == len(find("section"))
        for cell in find("#classes td, .quantization td"):
            assert cell.rect["x"] + cell.rect["width"] <= 375

        assert not any(photo.is_displayed() for photo in find("#confusion img"))
        find(".matrix label")[0].click()
        shown = [photo for photo in find("#confusion .photo") if photo.is_displayed()]
        assert [photo.text.splitlines()[1][:3] for photo in shown] == 6 * ["10/"]
        picture = shown[0].find_element("tag name", "img")
        picture.click()
        assert picture.rect["width"] > 300
        shown[0].find_element("css selector", ".frame span").click()
        assert picture.rect["width"] < 200
