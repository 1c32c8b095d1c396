"""The child process that runs tensorflow-model-optimization, which knows only Keras 2.

Each kernel arrives as a matrix, and gets a Keras 2 dense layer for the library to wrap.
"""

from typing import Any

import numpy as np
import tensorflow_model_optimization as tfmot
import tf_keras
from numpy.typing import NDArray

from edgecnn.child import serve

Matrix = NDArray[np.float32]


def sparsify(matrix: Matrix, sparsity: float) -> Matrix:
    """Return the matrix with its smallest entries, that fraction of them all, set to zero."""
    schedule = tfmot.sparsity.keras.ConstantSparsity(sparsity, begin_step=0, frequency=1)
    model = tfmot.sparsity.keras.prune_low_magnitude(_dense_model(matrix), schedule)
    step = tfmot.sparsity.keras.UpdatePruningStep()
    step.set_model(model)
    step.on_train_begin()
    step.on_train_batch_begin(0)
    model(np.zeros((1, len(matrix)), np.float32), training=True)
    step.on_epoch_end(0)
    return np.asarray(tfmot.sparsity.keras.strip_pruning(model).get_weights()[0])


def centroids(matrix: Matrix, count: int) -> Matrix:
    """Return the k-means centroids of the matrix's entries, in rising order."""
    initialization = tfmot.clustering.keras.CentroidInitialization.KMEANS_PLUS_PLUS
    model = tfmot.clustering.keras.cluster_weights(_dense_model(matrix), count, initialization)
    return np.unique(tfmot.clustering.keras.strip_clustering(model).get_weights()[0])


def _dense_model(matrix: Matrix) -> Any:
    inputs, outputs = matrix.shape
    model = tf_keras.Sequential([tf_keras.layers.Dense(outputs, use_bias=False, input_dim=inputs)])
    model.set_weights([matrix])
    return model


if __name__ == "__main__":
    functions: dict[str, Any] = {"sparsify": sparsify, "centroids": centroids}
    serve(lambda name, *arguments: functions[name](*arguments))
