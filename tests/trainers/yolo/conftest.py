import os
import sys

import pytest

from tests.support import outside

# Any Python that a test starts writes down each attempt to reach another machine, and fails it.
_WATCHFUL = """
import os, sys

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        if not (event == "socket.connect" and isinstance(arguments[1], (str, bytes))):
            with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
                print(arguments, file=calls)
            raise OSError("offline")

sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def extra():
    """The yolo extra, for this process and for those that it starts."""
    folder = str(outside("EDGECNN_BACKENDS"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", folder)
        patch.setattr(sys, "path", [*sys.path, folder])
        yield folder


@pytest.fixture(scope="module")
def offline(extra, tmp_path_factory):
    """An environment with a home of its own, and the file that lists its calls to the network."""
    site, home = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("home")
    (site / "sitecustomize.py").write_text(_WATCHFUL)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(site), extra]),
        "HOME": str(home),
        "XDG_CONFIG_HOME": str(home / ".config"),
        "ULTRALYTICS_API_KEY": f"ul_{40 * 'a'}",
    }
    return env, site / "calls"
