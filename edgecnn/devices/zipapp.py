"""Pack the runtime as one zipapp, so that a board needs no edgecnn install."""

import importlib.metadata
import io
import zipfile
from pathlib import Path

import edgecnn

# What the device's Python runs first. It must parse on any Python 3, to refuse an old one.
_LAUNCHER = """\
import os, shutil, signal, sys, tempfile
content = sys.stdin.buffer.read({size})
if sys.version_info < (3, 8):
    sys.exit("its Python is %d.%d, and edgecnn needs 3.8 or newer" % sys.version_info[:2])
for name in ("SIGHUP", "SIGTERM"):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), lambda *_: sys.exit(1))
# On recent Pi OS, /tmp is in RAM, which the photos would take from the model.
on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
folder = tempfile.mkdtemp(prefix="edgecnn-", dir="/var/tmp" if on_disk else None)
try:
    zipapp = os.path.join(os.path.abspath(folder), "edgecnn.pyz")
    with open(zipapp, "wb") as stream:
        stream.write(content)
    sys.path.insert(0, zipapp)
    from pathlib import Path
    from edgecnn.runtime.agent.server import serve
    serve(Path(zipapp), sys.stdin.buffer)
finally:
    shutil.rmtree(folder, ignore_errors=True)
"""

# One line without single quotes, which every login shell passes on unchanged. It takes the
# working directory off the import path, where a user's `random.py` would hide the real one.
BOOTSTRAP = (
    "import sys; sys.path = [p for p in sys.path if p]; i = sys.stdin.buffer; "
    "exec(i.read(int(i.readline())))"
)


def build_zipapp() -> bytes:
    """Return the bytes of edgecnn.pyz. paho-mqtt is pure Python, so it goes along."""
    package = Path(edgecnn.__file__).parent
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in (package / "__init__.py", *sorted((package / "runtime").rglob("*")))
        if path.suffix in (".py", ".html", ".js")
    }
    for file in importlib.metadata.files("paho-mqtt") or ():
        if file.suffix == ".py" or "licenses" in file.parts:
            files[file.as_posix()] = file.read_binary()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("__main__.py", "from edgecnn.runtime.main import main\nmain()\n")
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def bootstrap_input() -> bytes:
    """Return what `python -c BOOTSTRAP` must read on stdin to become the agent."""
    zipapp = build_zipapp()
    launcher = _LAUNCHER.format(size=len(zipapp)).encode()
    return b"%d\n" % len(launcher) + launcher + zipapp
