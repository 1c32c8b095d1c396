"""The interface that every way of producing a run's model implements."""

from typing import Protocol

from edgecnn.runs.folder import Run
from edgecnn.runs.records import RunRecord


class Trainer(Protocol):
    """Produces the model of one run, by training it or by importing it.

    Making a trainer loads and checks all that it needs, and writes nothing to the run. Bad input
    therefore fails before an earlier run in that folder is touched.
    """

    @property
    def run(self) -> Run:
        """The folder that the results go to."""

    @property
    def record(self) -> RunRecord:
        """The run's record as it starts."""

    @property
    def hardware_name(self) -> str:
        """The processor that does the work."""

    @property
    def dtype_policy(self) -> str:
        """The precision that it works in, such as "float32" or "mixed_bfloat16"."""

    def complete_run(self) -> None:
        """Produce the model, save it with its results, and only then mark the run finished.

        Training continues from the run's checkpoint, if it has one.
        """
