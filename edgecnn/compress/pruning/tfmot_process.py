"""The child process that runs tensorflow-model-optimization, which knows only Keras 2.

Each kernel arrives as a matrix, and gets a Keras 2 twin of its layer for the library to wrap.
"""

from typing import Any

import numpy as np
import tensorflow_model_optimization as tfmot
import tf_keras
from numpy.typing import NDArray

from edgecnn.child import serve

Matrix = NDArray[np.float32]


def sparsify(matrix: Matrix, sparsity: float) -> Matrix:
    """The matrix, with that share of its smallest entries at zero."""
    schedule = tfmot.sparsity.keras.ConstantSparsity(sparsity, begin_step=0, frequency=1)
    twin = tfmot.sparsity.keras.prune_low_magnitude(_twin(matrix), schedule)
    step = tfmot.sparsity.keras.UpdatePruningStep()
    step.set_model(twin)
    step.on_train_begin()
    step.on_train_batch_begin(0)
    twin(np.zeros((1, len(matrix)), np.float32), training=True)
    step.on_epoch_end(0)
    return np.asarray(tfmot.sparsity.keras.strip_pruning(twin).get_weights()[0])


def centroids(matrix: Matrix, count: int) -> Matrix:
    """The values that the matrix's entries cluster around, in rising order."""
    start = tfmot.clustering.keras.CentroidInitialization.KMEANS_PLUS_PLUS
    twin = tfmot.clustering.keras.cluster_weights(_twin(matrix), count, start)
    return np.unique(tfmot.clustering.keras.strip_clustering(twin).get_weights()[0])


def _twin(matrix: Matrix) -> Any:
    inputs, outputs = matrix.shape
    twin = tf_keras.Sequential([tf_keras.layers.Dense(outputs, use_bias=False, input_dim=inputs)])
    twin.set_weights([matrix])
    return twin


if __name__ == "__main__":
    serve(lambda name, *arguments: {"sparsify": sparsify, "centroids": centroids}[name](*arguments))
