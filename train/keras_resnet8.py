"""ResNet-8 in plain Keras `fit`, for the speed benchmark. Prints images a second.

python train/keras_resnet8.py ARRAYS.npz BATCH_SIZE

It is run as a file, since importing the package `train` switches oneDNN on.
"""

import sys
import time

import keras
import numpy as np

from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS


def main() -> None:
    arrays, batch_size = np.load(sys.argv[1]), int(sys.argv[2])
    pixels, targets = arrays["pixels"].astype(np.float32), arrays["targets"]
    model = with_head(build_backbone(MODELS["resnet8"], 32), 10).build()
    model.compile("adamw", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    for _ in range(2):  # the second epoch is the one that counts
        start = time.perf_counter()
        model.fit(pixels, targets, batch_size, verbose=0)
    print(len(pixels) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
