"""How often a class activation map points at the defect. Writes its table in docs/results.md.

    python -m train.pointing_benchmark RUN MASKS

RUN is an exported run with a class `defect`. MASKS has a PNG for each such photo, of the same name.
This is the pointing game (Zhang et al. 2016), on the run's test photos.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier
from edgecnn.runtime.text import percent
from edgecnn.tflite.activation_maps import ActivationMaps
from quantize.tables import markdown, publish

_LABEL = "defect"
_TOLERANCES = (0, 15)  # in pixels of the model's input


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("masks", type=Path)
    arguments = parser.parse_args()
    classifier = Classifier(arguments.run)
    size = classifier.card.preprocessing.width
    maps = ActivationMaps(arguments.run / INT8_FILE, classifier.card)
    masks = {path.stem: path for path in arguments.masks.rglob("*.png")}
    [test] = find_photos(Run(arguments.run), None, "test")
    results = []
    for photo in (photo for photo in test.photos if photo.label == _LABEL):
        mask = np.asarray(Image.open(masks[photo.path.stem]).convert("L")) > 127
        if not mask.any():
            continue
        distances = distance_transform_edt(~mask, sampling=size / np.array(mask.shape))
        grey = maps.of(photo.path, _LABEL).resize(mask.shape[::-1], Image.Resampling.BILINEAR)
        at_peak = distances.flat[np.asarray(grey).argmax()]
        is_found = classifier.predict(photo.path).label == _LABEL
        shares = [(at_peak <= near, np.mean(distances <= near)) for near in _TOLERANCES]
        results.append([is_found, *np.ravel(shares)])
    every = np.array(results)
    rows = [
        [name, str(len(chosen)), *map(percent, chosen[:, 1:].mean(axis=0))]
        for name, chosen in (("All", every), ("Called `defect`", every[every[:, 0] == 1]))
    ]
    near = f"Within {_TOLERANCES[1]} px of it"
    header = ["Photos with a defect", "Count", "Peak in the mask", "By chance", near, "By chance"]
    publish("pointing", markdown(header, rows))


if __name__ == "__main__":
    main()
