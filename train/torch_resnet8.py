"""ResNet-8 in plain PyTorch, channels last, for the speed benchmark. Prints images a second.

python train/torch_resnet8.py ARRAYS.npz BATCH_SIZE float32|bfloat16
"""

import sys
import time

import numpy as np
import torch
from torch import nn


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, second = conv_norm(inputs, outputs, 3, stride), conv_norm(outputs, outputs, 3, 1)
        self.path = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.path(x) + self.shortcut(x)).relu_()


def main() -> None:
    arrays, batch_size, precision = np.load(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    images = torch.from_numpy(arrays["pixels"]).permute(0, 3, 1, 2) / 255
    labels = torch.from_numpy(arrays["targets"])
    model = nn.Sequential(
        conv_norm(3, 16, 3, 1), nn.ReLU(inplace=True),
        Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):  # the second epoch is the one that counts
        start = time.perf_counter()
        for x, y in zip(images.split(batch_size), labels.split(batch_size), strict=True):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                loss = nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(len(images) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
