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
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.tflite.flatbuffer import pack, unpack

_AMPLE_ARENA_BYTES = 2**29
_content = b""


def load(content: bytes) -> tuple[list[int], int | None, str]:
    """Load a model, and return (missing ops, arena bytes, first line of TFLite Micro's log).

    A missing op is given by its position in the model. The arena is None if loading failed.
    """
    global _content
    _content = content
    model = unpack(content)
    first_of_kind: dict[int, int] = {}
    for position, op in enumerate(model.subgraphs[0].operators):
        first_of_kind.setdefault(op.opcodeIndex, position)
    # TFLite Micro stops at the first op that it lacks, so each kind is offered alone.
    missing = [position for position in first_of_kind.values() if _lacks_op(model, position)]
    if missing:
        return missing, None, ""
    log = _stderr_of(lambda: _interpreter().print_allocations())
    arena = re.search(r"Arena allocation total (\d+) bytes", log)
    return [], int(arena[1]) if arena else None, log.strip().partition("\n")[0]


def run(batch: Pixels) -> list[Any]:
    """Return the loaded model's outputs for each photo of a (count, height, width, 3) batch."""
    count = len(unpack(_content).subgraphs[0].outputs)
    outputs = []
    for pixels in batch:
        _interpreter().set_input(pixels[np.newaxis], 0)
        _interpreter().invoke()
        outputs.append([_interpreter().get_output(n)[0].copy() for n in range(count)])
    return outputs


@cache
def _interpreter() -> Any:
    return Interpreter.from_bytes(_content, arena_size=_AMPLE_ARENA_BYTES)


def _lacks_op(model: Any, position: int) -> bool:
    graph = copy.copy(model.subgraphs[0])
    graph.operators = [graph.operators[position]]
    alone = copy.copy(model)
    alone.subgraphs = [graph]
    log = _stderr_of(lambda: Interpreter.from_bytes(pack(alone), arena_size=_AMPLE_ARENA_BYTES))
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
