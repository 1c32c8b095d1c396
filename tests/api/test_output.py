"""What a Python call prints, and that it leaves the calling program as it was."""

import logging
import os
import sys
import threading
import warnings
from types import SimpleNamespace

import pytest

import edgecnn
from edgecnn.api.output import showing_progress
from edgecnn.progress import working

logger = logging.getLogger("edgecnn.example")


@pytest.fixture(autouse=True)
def _normal_verbosity():
    yield
    edgecnn.set_verbosity("normal")


def program_state():
    loggers = [logging.getLogger(name) for name in ("", "edgecnn", "absl", "tensorflow")]
    configuration = [(x.level, x.propagate, x.disabled, list(x.handlers)) for x in loggers]
    return configuration, list(warnings.filters), os.fstat(2).st_ino


def call():
    with showing_progress():
        logger.debug("Detail.")
        logger.info("Epoch 1/1")
        logger.warning("Careful.")
        os.write(2, b"I0000 00:00:1798871160.148205    4242 port.cc:153] oneDNN is on.\n")
        os.write(2, b"\t.  Registered:  <no registered kernels>\n\n\twhen importing GraphDef\n")
        os.write(2, b"The program's own line.\n")


@pytest.mark.parametrize(
    ("verbosity", "out", "shows_logs"),
    [("quiet", "", False), ("normal", "Epoch 1/1\n", False), ("verbose", "Epoch 1/1\n", True)],
)
def test_the_verbosity_chooses_what_is_printed(verbosity, out, shows_logs, capfd, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    before = program_state()
    edgecnn.set_verbosity(verbosity)
    call()
    printed = capfd.readouterr()
    assert printed.out == out
    assert "Warning: Careful.\n" in printed.err
    assert "The program's own line.\n" in printed.err
    assert ("oneDNN" in printed.err) == ("Detail." in printed.err) == shows_logs
    assert program_state() == before


@pytest.mark.parametrize(
    ("level", "logged", "out"),
    [("WARNING", ["Careful."], "Epoch 1/1\n"), ("INFO", ["Epoch 1/1", "Careful."], "")],
)
def test_a_line_goes_to_the_programs_logging_or_is_printed(level, logged, out, caplog, capfd):
    caplog.set_level(level)
    call()
    assert caplog.messages == logged
    assert capfd.readouterr() == (out, "The program's own line.\n")


def test_calls_that_overlap_in_two_threads_put_everything_back():
    before = program_state()
    has_started = threading.Event()
    may_end = threading.Event()

    def later_call():
        with showing_progress():
            has_started.set()
            may_end.wait()

    thread = threading.Thread(target=later_call)
    with showing_progress():
        thread.start()
        has_started.wait()
    may_end.set()
    thread.join()
    assert program_state() == before


def test_a_notebook_gets_one_output_that_is_updated_and_then_emptied(monkeypatch):
    shown = []

    def display(content, raw, display_id):
        shown.append(content["text/html"])
        return SimpleNamespace(update=lambda content, raw: shown.append(content["text/html"]))

    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr("edgecnn.api.display._REDRAWS_PER_SECOND", float("inf"))
    with showing_progress(), working("<b>", 4) as advance:
        advance(1)
    assert shown[1:] == ['<div><progress value="1" max="4"></progress> &lt;b&gt;: 25%</div>', ""]
