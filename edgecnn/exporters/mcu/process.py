"""The child process that runs TFLite Micro, which reports on stderr and can abort."""

import copy
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter

from edgecnn.child import serve
from edgecnn.runtime.images import Pixels
from edgecnn.tflite.flatbuffer import pack, unpack

_ROOMY_ARENA = 2**29
_content = b""


def load(content: bytes) -> tuple[list[int], int | None, str]:
    """The places of the ops that it lacks; else the arena's size, or else its complaint."""
    global _content
    _content, model = content, unpack(content)
    first_of_kind = {
        op.opcodeIndex: n for n, op in reversed([*enumerate(model.subgraphs[0].operators)])
    }
    # It stops at the first op that it lacks, so each kind is offered alone.
    missing = [n for n in sorted(first_of_kind.values()) if _lacks(model, n)]
    if missing:
        return missing, None, ""
    log = _stderr_of(lambda: _interpreter().print_allocations())
    arena = re.search(r"Arena allocation total (\d+) bytes", log)
    return [], int(arena[1]) if arena else None, log.strip().partition("\n")[0]


def run(batch: Pixels) -> list[Any]:
    outputs = []
    for pixels in batch:
        _interpreter().set_input(pixels[np.newaxis], 0)
        _interpreter().invoke()
        outputs.append([_interpreter().get_output(0)[0].copy()])
    return outputs


@cache
def _interpreter() -> Any:
    return Interpreter.from_bytes(_content, arena_size=_ROOMY_ARENA)


def _lacks(model: Any, place: int) -> bool:
    alone, graph = copy.copy(model), copy.copy(model.subgraphs[0])
    alone.subgraphs, graph.operators = [graph], [graph.operators[place]]
    log = _stderr_of(lambda: Interpreter.from_bytes(pack(alone), arena_size=_ROOMY_ARENA))
    return "Didn't find op" in log


def _stderr_of(action: Callable[[], object]) -> str:
    saved = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        with suppress(RuntimeError):
            action()
        os.dup2(saved, 2)
        os.close(saved)
        log.seek(0)
        return log.read().decode(errors="replace")


if __name__ == "__main__":
    serve(lambda name, argument: load(argument) if name == "load" else run(argument))
