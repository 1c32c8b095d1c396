"""Ultralytics' trainers, on edgecnn's photos and settings."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.data import build_dataloader
from ultralytics.models.yolo.classify import ClassificationTrainer
from ultralytics.models.yolo.detect import DetectionTrainer

from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.trainers.yolo.datasets import BoxPhotos, ClassPhotos
from edgecnn.trainers.yolo.launch import YoloJob
from edgecnn.training.validation import sample_weights, selection_score, validation_metrics

_FROZEN_SHARE = 0.2  # of the epochs, in transfer learning
_OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD", "muon": "MuSGD"}
_PRECISIONS = {"float32": False, "mixed_float16": True, "mixed_bfloat16": "bf16"}


class TrainerMixin:
    """It comes before one of Ultralytics' in a class's bases."""

    args: Any
    model: Any
    epoch: int
    best_fitness: float | None
    tloss: dict[str, Any]

    def __init__(self, course: YoloJob, precision: str, folder: Path, **start: Any) -> None:
        """`start` names the weights or the checkpoint, as Ultralytics takes them."""
        self.course, self.figures = course, dict[str, float]()
        options = self._options() | {"save_dir": str(folder)}
        super().__init__(overrides=options | start)  # type: ignore[call-arg]
        self.args.amp = _PRECISIONS[precision]  # or a resumed run would keep another machine's

    @property
    def phase(self) -> str:
        settings = self.course.settings
        if not settings.transfers:
            return "scratch"
        is_early = self.epoch < math.ceil(_FROZEN_SHARE * settings.epochs)
        return "head" if settings.freeze or is_early else "fine-tune"

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self.course.training.classes))
        return {"train": "train", "val": "val", "names": names, "nc": len(names), "channels": 3}

    def final_eval(self) -> None:
        """The kept weights are scored later, on the test photos."""

    def _model_train(self) -> None:
        """Called before each epoch: freeze the backbone, and later let its top go."""
        self.model.train()
        backbone = self.model.model[: len(self.model.yaml["backbone"])]
        share = {"head": 0, "fine-tune": self.course.settings.unfreeze, "scratch": 1}[self.phase]
        for number, layer in enumerate(backbone[::-1]):
            learns = number < share * len(backbone)
            layer.train(learns).requires_grad_(learns)

    def _options(self) -> dict[str, Any]:
        settings = self.course.settings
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
        course, trains = self.course, mode == "train"
        sides = (course.training, course.settings.augment) if trains else (course.val, None)
        return build_dataloader(
            ClassPhotos(*sides),
            batch_size,
            self.args.workers,
            trains,
            drop_last=trains,
            device=self.device,
        )

    def set_class_weights(self) -> None:
        settings, targets = self.course.settings, self.course.training.targets
        weights = torch.ones(self.data["nc"])
        weights[targets] = torch.from_numpy(sample_weights(targets, balance=settings.balance))
        self.model.criterion = _CrossEntropy(weights.to(self.device), settings.label_smoothing)

    def validate(self) -> tuple[dict[str, float], float]:
        """By edgecnn's own measure, where Ultralytics' is the mean of top-1 and top-5."""
        with torch.inference_mode():
            batches = [self.ema.ema(b["img"].to(self.device))[1].cpu() for b in self.test_loader]
        logits = torch.cat(batches).numpy()
        self.figures = {"loss": float(self.tloss["loss"]), "accuracy": float(self.tloss["right"])}
        if np.isfinite(logits).all():
            self.figures |= validation_metrics(logits, self.course.val.targets)
        [fitness] = selection_score({"val_loss": math.nan} | self.figures)
        self.best_fitness = max(
            fitness, -math.inf if self.best_fitness is None else self.best_fitness
        )
        return {}, fitness


class _CrossEntropy:
    def __init__(self, class_weights: Any, smoothing: float) -> None:
        self._weights, self._smoothing = class_weights, smoothing

    def __call__(self, logits: Any, batch: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        targets = batch["cls"]
        losses = torch.nn.functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=self._smoothing
        )
        loss = (losses * self._weights[targets]).mean()
        return loss, {"loss": loss.detach(), "right": (logits.argmax(1) == targets).float().mean()}


class _DetectorTrainer(TrainerMixin, DetectionTrainer):
    def build_dataset(self, _: str, mode: str, batch: int) -> BoxPhotos:
        trains = mode == "train"
        return BoxPhotos(
            self.course.training if trains else self.course.val,
            data=self.data,
            imgsz=self.args.imgsz,
            batch_size=batch,
            augment=trains,
            hyp=self.args,
        )

    def validate(self) -> tuple[dict[str, float], float]:
        metrics, fitness = super().validate()
        self.figures = {
            "loss": float(sum(self.tloss.values())),
            "val_loss": float(sum(x for key, x in metrics.items() if key.startswith("val/"))),
            "val_map50": float(metrics["metrics/mAP50(B)"]),
            "val_map50_95": float(metrics["metrics/mAP50-95(B)"]),
        }
        return metrics, fitness

    def _options(self) -> dict[str, Any]:
        settings, changes = self.course.settings, self.course.settings.augment
        return super()._options() | {
            "close_mosaic": min(10, settings.epochs // 3),
            "cls_pw": float(settings.balance),
            "translate": changes.shift,
            "scale": (1 - changes.zoom_out, 1 + changes.zoom_in),
            "degrees": changes.rotate,
            "fliplr": 0.5 * changes.flip,
            "hsv_v": changes.brightness,
            "hsv_s": changes.colour,
            "hsv_h": changes.colour / 4,
        }


TRAINERS: dict[str, Any] = {CLASSIFICATION: _ClassifierTrainer, DETECTION: _DetectorTrainer}
