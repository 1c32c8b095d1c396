"""Offer edgecnn's cached pixels to Ultralytics as its data sets, without writing any file."""

import os
import pickle
from typing import Any

import numpy as np
import torch
from ultralytics.data.dataset import YOLODataset

from edgecnn.data.samples import Samples
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.settings import Augmentation
from edgecnn.training.augment import augment


class _PixelReader:
    """Reads the cache through one connection per process, since a loader's workers are forks."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._cache_by_process = {os.getpid(): samples.cache}

    def __call__(self, index: int) -> Pixels:
        if os.getpid() not in self._cache_by_process:
            self._cache_by_process[os.getpid()] = pickle.loads(pickle.dumps(self._samples.cache))
        return self._cache_by_process[os.getpid()].read([self._samples.photos[index].sha256])


class ClassificationDataset(torch.utils.data.Dataset):
    """Gives each photo as floats in [0, 1] of shape (3, size, size), with its class index."""

    def __init__(self, samples: Samples, augmentation: Augmentation | None) -> None:
        self._targets = samples.targets
        self._read = _PixelReader(samples)
        self._augmentation = augmentation

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, index: int) -> dict[str, Any]:
        pixels = self._read(index)
        if self._augmentation:
            seed = int(torch.randint(2**31, ()))
            pixels = augment(pixels, self._augmentation, np.random.default_rng(seed))
        image = torch.from_numpy(pixels[0] / np.float32(255)).permute(2, 0, 1)
        return {"img": image, "cls": int(self._targets[index])}


class DetectionDataset(YOLODataset):
    """Gives Ultralytics' own augmentation each photo as BGR bytes, with its boxes."""

    def __init__(self, samples: Samples, **options: Any) -> None:
        self._samples = samples
        self._read = _PixelReader(samples)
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
        size = self._samples.cache.preprocessing.width
        rows = self._samples.boxes(index).astype(np.float32)  # class, ignored, and four edges
        rows = rows[rows[:, 1] == 0]
        top_left = rows[:, 2:4] / size
        bottom_right = rows[:, 4:] / size
        return {
            "im_file": name,
            "shape": (size, size),
            "cls": rows[:, :1],
            "bboxes": np.hstack([(top_left + bottom_right) / 2, bottom_right - top_left]),
            "segments": [],
            "keypoints": None,
            "normalized": True,
            "bbox_format": "xywh",
        }
