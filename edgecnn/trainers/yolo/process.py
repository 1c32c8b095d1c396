"""The child process in which Ultralytics runs. Each request names a method of `Session`."""

from functools import cache
from typing import Any

from edgecnn.child import serve


@cache
def _session() -> Any:
    # Imported late, since Ultralytics prints as it is imported.
    from edgecnn.trainers.yolo.session import Session

    return Session()


if __name__ == "__main__":
    serve(lambda method, *arguments: getattr(_session(), method)(*arguments))
