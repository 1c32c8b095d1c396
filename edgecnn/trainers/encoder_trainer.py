"""Pretrain a Keras encoder without labels, by SimSiam. Importing this loads the framework."""

from edgecnn.compress.pruning.width_scaling import scale_width
from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Graph
from edgecnn.runs.folder import Run
from edgecnn.runs.records import RunRecord
from edgecnn.settings import ResolvedTraining
from edgecnn.trainers.keras_results import save_encoder
from edgecnn.training.hardware import find_hardware
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.simsiam import pretrain_encoder
from edgecnn.training.tensorboard import log_to_tensorboard


class EncoderTrainer:
    """The `Trainer` of `edgecnn pretrain`.

    It learns from the unlabelled `pool`. The `labelled` training and validation photos, if there
    are any, only measure its features.
    """

    def __init__(
        self, run: Run, record: RunRecord, pool: Samples, labelled: tuple[Samples, Samples] | None
    ) -> None:
        self.run = run
        self.record = record
        self._pool = pool
        self._labelled = labelled
        hardware = find_hardware()
        self._encoder = initial_encoder(record.settings)
        self.hardware_name = hardware.name
        self.dtype_policy = hardware.dtype_policy(record.settings.precision, self._encoder)

    def complete_run(self) -> None:
        settings = self.record.settings
        checkpoint = self.run.checkpoint_file
        with log_to_tensorboard(self.run.tensorboard_folder if settings.tensorboard else None):
            encoder, history = pretrain_encoder(
                self._encoder, self._pool, self._labelled, settings, self.dtype_policy, checkpoint
            )
        save_encoder(self, encoder, history)
        checkpoint.unlink()


def initial_encoder(settings: ResolvedTraining) -> Graph:
    """Build the network that the settings describe, without its classification head."""
    graph = scale_width(build_base_graph(settings, 1), settings.width)
    graph.remove(graph.output_node)
    return graph
