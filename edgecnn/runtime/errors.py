"""Errors that users are meant to read. Each message gives the cause and the remedy."""

import re


def without_password(text: str) -> str:
    """Text in which no URL has a password, whether before its host or in its query."""
    text = re.sub(r"(://?[^/:\s]*):.*@", r"\1:***@", text)
    return re.sub(r"(?i)((?:pas|pw|token|key|auth|secret)\w*=)[^&\s]+", r"\1***", text)


class EdgeCnnError(Exception):
    exit_code = 3

    def __init__(self, message: str, result: object = None) -> None:
        super().__init__(message)
        self.result = result  # what was found out before the failure, if anything


class GateError(EdgeCnnError):
    """A result missed its accuracy or budget. `result` holds what was measured."""

    exit_code = 1


class InputError(EdgeCnnError):
    """A file, folder or option is wrong."""

    exit_code = 2


class MachineError(EdgeCnnError):
    """This machine or the device failed: a missing package, a full disk, a lost connection."""

    exit_code = 3


def is_out_of_memory(error: Exception) -> bool:
    """In Python, TensorFlow, PyTorch or JAX, none of which need be imported."""
    named = type(error).__name__ in ("ResourceExhaustedError", "OutOfMemoryError")
    return named or isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
