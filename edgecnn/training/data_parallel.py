"""Data-parallel training: split each batch between devices, with the backend's distribution."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import keras
import numpy as np

from edgecnn.runtime.errors import InputError
from edgecnn.training.batches import Batch

logger = logging.getLogger(__name__)

# With fewer photos than this, BatchNorm's statistics are too noisy to train well.
_LEAST_BATCH_NORM_PHOTOS = 16


def training_devices() -> list[str]:
    """Return the devices to train on. Keras has no distribution for PyTorch, which uses one."""
    devices: list[str] = keras.distribution.list_devices()
    return devices[:1] if keras.backend.backend() == "torch" else devices


def trains_on_gpu() -> bool:
    return any(device.startswith("gpu") for device in training_devices())


@contextmanager
def data_parallel(batch_size: int, *, batch_norm: bool) -> Iterator[None]:
    """Give the models that are built inside a copy of their weights on every device.

    On TensorFlow, BatchNorm sees only its device's part of a batch. Where that part would be too
    small, one device does all the work.
    """
    devices = training_devices()
    least_batch = _LEAST_BATCH_NORM_PHOTOS * len(devices)
    if len(devices) < 2:
        yield
    elif keras.backend.backend() == "jax":
        with keras.distribution.DataParallel(devices=devices).scope():
            yield
    elif batch_norm and batch_size < least_batch:
        logger.info(
            f"Training on one of the {len(devices)} devices, so that BatchNorm sees enough photos. "
            f"To use them all, set batch_size = {least_batch} in a --recipe."
        )
        yield
    else:
        with _mirrored_strategy(*devices).scope():
            yield


@cache
def _mirrored_strategy(*devices: str) -> Any:
    """Return one strategy for the whole process. A second would reuse the first's message keys."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy([f"/{name}" for name in devices])


def replica_count() -> int:
    """Return the number of devices in the distribution that is in force."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return int(tf.distribute.get_strategy().num_replicas_in_sync)
    distribution = keras.distribution.distribution()
    return int(distribution.num_model_replicas) if distribution else 1


def on_all_replicas(condition: Any) -> Any:
    """Within a training step, return whether a boolean tensor is true on every replica."""
    # JAX computes on whole arrays, however they are shared out.
    if keras.backend.backend() != "tensorflow":
        return condition
    import tensorflow as tf

    failures = tf.cast(tf.logical_not(condition), tf.float32)
    return tf.equal(tf.distribute.get_replica_context().all_reduce("SUM", failures), 0)


def shard_batch(model: keras.Model, batch: Batch) -> Batch:
    """Split a batch equally between the devices, dropping the photos that are left over."""
    replicas = replica_count()
    if replicas == 1:
        return batch
    usable = len(batch[0]) - len(batch[0]) % replicas
    if not usable:
        raise InputError(
            f"A batch of {len(batch[0])} cannot be shared between {replicas} devices. Raise "
            "batch_size in a --recipe, or name fewer GPUs in CUDA_VISIBLE_DEVICES."
        )
    batch = tuple(array[:usable] for array in batch)
    if keras.backend.backend() == "jax":
        return batch
    import tensorflow as tf

    # Keras builds its loss on the first batch that it sees, and cannot from one in parts.
    model._symbolic_build(data_batch=batch)

    # TensorFlow's train_on_batch would give every device the whole of it.
    def shard(context: tf.distribute.experimental.ValueContext) -> Batch:
        number = context.replica_id_in_sync_group
        return tuple(tf.constant(np.split(array, replicas)[number]) for array in batch)

    return tuple(tf.distribute.get_strategy().experimental_distribute_values_from_function(shard))
