"""Subclass Ultralytics' trainers, so that they use edgecnn's photos and settings."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.data import build_dataloader
from ultralytics.models.yolo.classify import ClassificationTrainer
from ultralytics.models.yolo.detect import DetectionTrainer

from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.trainers.yolo.datasets import ClassificationDataset, DetectionDataset
from edgecnn.trainers.yolo.launch import YoloJob
from edgecnn.training.validation import sample_weights, selection_score, validation_metrics

_FROZEN_SHARE = 0.2  # of the epochs, in transfer learning
_OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD", "muon": "MuSGD"}
_PRECISIONS = {"float32": False, "mixed_float16": True, "mixed_bfloat16": "bf16"}


class TrainerMixin:
    """What the classifier's and the detector's trainers share. It must come first in the bases."""

    args: Any
    model: Any
    epoch: int
    best_fitness: float | None
    tloss: dict[str, Any]

    def __init__(self, job: YoloJob, precision: str, folder: Path, **start: Any) -> None:
        """`start` names the weights or the checkpoint, as Ultralytics takes them."""
        self.job = job
        self.epoch_metrics: dict[str, float] = {}
        options = self._options() | {"save_dir": str(folder)}
        super().__init__(overrides=options | start)  # type: ignore[call-arg]
        self.args.amp = _PRECISIONS[precision]  # or a resumed run would keep another machine's

    @property
    def phase(self) -> str:
        """The current epoch's phase, as the history names it."""
        settings = self.job.settings
        if not settings.transfers:
            return "scratch"
        is_early = self.epoch < math.ceil(_FROZEN_SHARE * settings.epochs)
        return "head" if settings.freeze or is_early else "fine-tune"

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self.job.training.classes))
        return {"train": "train", "val": "val", "names": names, "nc": len(names), "channels": 3}

    def final_eval(self) -> None:
        """Do nothing, since the kept weights are scored later on the test photos."""

    def _model_train(self) -> None:
        """Before each epoch, freeze the backbone layers that are not to learn in its phase."""
        self.model.train()
        backbone = self.model.model[: len(self.model.yaml["backbone"])]
        share = {"head": 0, "fine-tune": self.job.settings.unfreeze, "scratch": 1}[self.phase]
        for depth_from_top, layer in enumerate(backbone[::-1]):
            learns = depth_from_top < share * len(backbone)
            layer.train(learns).requires_grad_(learns)

    def _options(self) -> dict[str, Any]:
        settings = self.job.settings
        return {
            "imgsz": settings.size,
            "epochs": settings.epochs,
            "batch": settings.batch_size,
            "nbs": settings.batch_size,  # a step for every batch, where it would wait for 64 photos
            "optimizer": _OPTIMIZERS[settings.optimizer],
            "lr0": settings.learning_rate,
            "lrf": 0.01 if settings.schedule == "cosine" else 1.0,
            "cos_lr": True,
            "momentum": settings.momentum,
            "weight_decay": settings.weight_decay,
            "warmup_epochs": min(3.0, settings.epochs / 10),
            "warmup_bias_lr": 0.0,
            "seed": settings.seed % (2**32 - 1),
            "patience": 0,
            "close_mosaic": 0,
            "plots": False,
            "verbose": False,
        }


class _ClassifierTrainer(TrainerMixin, ClassificationTrainer):
    def get_dataloader(self, _: str, batch_size: int, rank: int, mode: str) -> Any:
        trains = mode == "train"
        if trains:
            dataset = ClassificationDataset(self.job.training, self.job.settings.augment)
        else:
            dataset = ClassificationDataset(self.job.val, None)
        return build_dataloader(
            dataset,
            batch_size,
            self.args.workers,
            trains,
            drop_last=trains,
            device=self.device,
        )

    def set_class_weights(self) -> None:
        settings = self.job.settings
        targets = self.job.training.targets
        weights = torch.ones(self.data["nc"])
        weights[targets] = torch.from_numpy(sample_weights(targets, balance=settings.balance))
        self.model.criterion = _CrossEntropy(weights.to(self.device), settings.label_smoothing)

    def validate(self) -> tuple[dict[str, float], float]:
        """Rank epochs as Keras training does, and not by the mean of top-1 and top-5 accuracy."""
        with torch.inference_mode():
            images = (batch["img"].to(self.device) for batch in self.test_loader)
            logits = torch.cat([self.ema.ema(batch)[1].cpu() for batch in images]).numpy()
        self.epoch_metrics = {
            "loss": float(self.tloss["loss"]),
            "accuracy": float(self.tloss["accuracy"]),
        }
        fitness = math.nan  # which tells Ultralytics that the epoch diverged
        if np.isfinite(logits).all():
            self.epoch_metrics |= validation_metrics(logits, self.job.val.targets)
            [fitness] = selection_score(self.epoch_metrics)
        self.best_fitness = max(
            fitness, -math.inf if self.best_fitness is None else self.best_fitness
        )
        return {}, fitness


class _CrossEntropy:
    """Class-weighted cross-entropy with label smoothing, as an Ultralytics criterion."""

    def __init__(self, class_weights: Any, smoothing: float) -> None:
        self._weights = class_weights
        self._smoothing = smoothing

    def __call__(self, logits: Any, batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        targets = batch["cls"]
        losses = torch.nn.functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=self._smoothing
        )
        loss = (losses * self._weights[targets]).mean()
        accuracy = (logits.argmax(1) == targets).float().mean()
        return loss, {"loss": loss.detach(), "accuracy": accuracy}


class _DetectorTrainer(TrainerMixin, DetectionTrainer):
    def build_dataset(self, _: str, mode: str, batch: int) -> DetectionDataset:
        trains = mode == "train"
        return DetectionDataset(
            self.job.training if trains else self.job.val,
            data=self.data,
            imgsz=self.args.imgsz,
            batch_size=batch,
            augment=trains,
            hyp=self.args,
        )

    def validate(self) -> tuple[dict[str, float], float]:
        metrics, fitness = super().validate()
        self.epoch_metrics = {
            "loss": float(sum(self.tloss.values())),
            "val_loss": float(sum(x for key, x in metrics.items() if key.startswith("val/"))),
            "val_map50": float(metrics["metrics/mAP50(B)"]),
            "val_map50_95": float(metrics["metrics/mAP50-95(B)"]),
        }
        return metrics, fitness

    def _options(self) -> dict[str, Any]:
        settings = self.job.settings
        augmentation = settings.augment
        return super()._options() | {
            "close_mosaic": min(10, settings.epochs // 3),
            "cls_pw": float(settings.balance),
            "translate": augmentation.shift,
            "scale": (1 - augmentation.zoom_out, 1 + augmentation.zoom_in),
            "degrees": augmentation.rotate,
            "fliplr": 0.5 * augmentation.flip,
            "hsv_v": augmentation.brightness,
            "hsv_s": augmentation.colour,
            "hsv_h": augmentation.colour / 4,
        }


TRAINERS: dict[str, Any] = {CLASSIFICATION: _ClassifierTrainer, DETECTION: _DetectorTrainer}
