"""Errors that users are meant to read. Each message gives the cause and the remedy."""


class EdgeCnnError(Exception):
    exit_code = 3


class GateError(EdgeCnnError):
    """A result missed its accuracy or budget. `result` holds what was measured."""

    exit_code = 1

    def __init__(self, message: str, result: object) -> None:
        super().__init__(message)
        self.result = result


class InputError(EdgeCnnError):
    """A file, folder or option is wrong."""

    exit_code = 2


class MachineError(EdgeCnnError):
    """This machine or the device failed: a missing package, a full disk, a lost connection."""

    exit_code = 3
