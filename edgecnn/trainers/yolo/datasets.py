"""edgecnn's split and preprocessed pixels, as Ultralytics' data sets. Nothing is written."""

import os
import pickle
from typing import Any

import numpy as np
import torch
from ultralytics.data.dataset import YOLODataset

from edgecnn.data.samples import Samples
from edgecnn.runtime.images import Pixels
from edgecnn.settings import Augmentation
from edgecnn.training.augment import augment


class _Reader:
    """A loader's workers are forks, and must not share the cache's connection."""

    def __init__(self, samples: Samples) -> None:
        self._by_process, self._samples = {os.getpid(): samples.cache}, samples

    def __call__(self, index: int) -> Pixels:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = pickle.loads(pickle.dumps(self._samples.cache))
        return self._by_process[os.getpid()].read([self._samples.photos[index].sha256])


class ClassPhotos(torch.utils.data.Dataset):
    def __init__(self, samples: Samples, changes: Augmentation | None) -> None:
        self._targets, self._read, self._changes = samples.targets, _Reader(samples), changes

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> dict[str, Any]:
        pixels = self._read(index)
        if self._changes:
            seed = int(torch.randint(2**31, ()))
            pixels = augment(pixels, self._changes, np.random.default_rng(seed))
        image = torch.from_numpy(pixels[0] / np.float32(255)).permute(2, 0, 1)
        return {"img": image, "cls": int(self._targets[index])}


class BoxPhotos(YOLODataset):
    def __init__(self, samples: Samples, **options: Any) -> None:
        self._samples, self._read = samples, _Reader(samples)
        super().__init__(img_path="", **options)
        self.buffer = list(range(len(samples)))  # a mosaic draws its other photos from these

    def get_img_files(self, _: str) -> list[str]:
        return [f"{photo.sha256}.png" for photo in self._samples.photos]

    def get_labels(self) -> list[dict[str, Any]]:
        return [self._label(index, name) for index, name in enumerate(self.im_files)]

    def load_image(self, index: int, *_: Any, **__: Any) -> tuple[Pixels, Any, Any]:
        bgr = np.ascontiguousarray(self._read(index)[0, ..., ::-1])
        return bgr, bgr.shape[:2], bgr.shape[:2]

    def _label(self, index: int, name: str) -> dict[str, Any]:
        rows, side = (
            self._samples.boxes(index).astype(np.float32),
            self._samples.cache.preprocessing.width,
        )
        rows = rows[rows[:, 1] == 0]
        first, last = rows[:, 2:4] / side, rows[:, 4:] / side
        return {
            "im_file": name,
            "shape": (side, side),
            "cls": rows[:, :1],
            "bboxes": np.hstack([(first + last) / 2, last - first]),
            "segments": [],
            "keypoints": None,
            "normalized": True,
            "bbox_format": "xywh",
        }
