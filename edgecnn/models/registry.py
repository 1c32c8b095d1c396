"""Every model that edgecnn trains in Keras. Importing this loads no framework."""

from dataclasses import dataclass
from functools import partial

from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import did_you_mean

# EfficientNet's compound scaling raises each to one power, and each step doubles the arithmetic.
DEPTH_BASE = 1.2
WIDTH_BASE = 1.1
SIZE_BASE = 1.15


@dataclass(frozen=True)
class Checkpoint:
    """Pretrained weights on the Hugging Face Hub, pinned."""

    repository: str
    revision: str
    sha256: str
    licence: str = "Apache-2.0"


@dataclass(frozen=True)
class ModelSpec:
    """What is known of a Keras model without building it."""

    name: str
    builder: str  # "module:function" in `edgecnn.models.architectures`
    size: int  # the default input size, in pixels
    min_size: int
    # With a ten-class head at `size`. A test counts both on the built model.
    parameters: int
    macs: int
    checkpoint: Checkpoint | None = None
    options: tuple[str, ...] = ()  # the settings that its builder takes
    learning_rate: float = 5e-3  # from scratch
    any_size: bool = True  # its weights do not depend on the input size
    size_step: int = 1  # the input size must be a multiple of this
    attention: bool = False
    aux_head_layers: tuple[str, ...] = ()  # layers that an auxiliary classifier reads in training


DINOV2 = Checkpoint(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)

# Without BatchNorm, a network needs small steps.
_classic = partial(ModelSpec, options=("activation", "dropout"), learning_rate=1e-3, any_size=False)
_transformer = partial(ModelSpec, learning_rate=2e-3, any_size=False, attention=True)

MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec(
            "lenet5",
            "classics:lenet5",
            32,
            16,
            parameters=61_709,
            macs=419_592,
            options=("activation",),
            any_size=False,
        ),
        _classic("simple-cnn", "classics:simple_cnn", 32, 8, parameters=356_810, macs=10_585_344),
        _classic("cifar-cnn", "classics:cifar_cnn", 32, 10, parameters=1_250_858, macs=20_741_120),
        _classic(
            "alexnet",
            "classics:alexnet",
            227,
            67,
            parameters=58_322_314,
            macs=1_131_201_056,
            learning_rate=2e-4,
        ),
        _classic(
            "googlenet",
            "googlenet:googlenet",
            224,
            32,
            parameters=5_983_802,
            macs=1_581_658_112,
            learning_rate=3e-4,
            any_size=True,
            aux_head_layers=("inception4a", "inception4d"),
        ),
        ModelSpec(
            "resnet8",
            "resnets:resnet8",
            32,
            8,
            parameters=78_714,
            macs=12_501_632,
            options=("shake_shake",),
        ),
        ModelSpec(
            "se-resnet",
            "resnets:se_resnet",
            32,
            8,
            parameters=282_526,
            macs=40_821_248,
            options=("shake_shake",),
        ),
        ModelSpec(
            "efficientnet",
            "mobilenets:efficientnet",
            224,
            32,
            parameters=4_062_374,
            macs=384_547_552,
            options=("scaling",),
        ),
        _transformer(
            "vit", "transformers:vit", 32, 16, parameters=208_906, macs=16_221_568, size_step=8
        ),
        _transformer(
            "swinv2",
            "transformers:swinv2",
            32,
            16,
            parameters=568_454,
            macs=20_940_032,
            size_step=16,
        ),
        _transformer(
            "coatnet", "transformers:coatnet", 32, 16, parameters=371_782, macs=28_651_456
        ),
        ModelSpec("tinyconv", "mobilenets:tinyconv", 32, 8, parameters=77_178, macs=9_438_784),
        ModelSpec(
            "mobilenetv2",
            "mobilenets:mobilenetv2",
            size=160,
            min_size=32,
            parameters=2_270_794,
            macs=152_816_000,
            checkpoint=Checkpoint(
                "timm/mobilenetv2_100.ra_in1k",
                "5afa12513b048c79b9147a5d210e9bdc50035481",
                "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
            ),
        ),
        ModelSpec(
            "mobilenetv3-small",
            "mobilenets:mobilenetv3_small",
            size=160,
            min_size=32,
            parameters=1_540_218,
            macs=28_833_216,
            checkpoint=Checkpoint(
                "timm/mobilenetv3_small_100.lamb_in1k",
                "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
                "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
            ),
        ),
        ModelSpec(
            "mobilenetv4-small",
            "mobilenets:mobilenetv4_small",
            size=224,
            min_size=32,
            parameters=2_530_922,
            macs=184_738_368,
            checkpoint=Checkpoint(
                "timm/mobilenetv4_conv_small.e2400_r224_in1k",
                "331fb803779522b685cf942e15f914fb6741c1eb",
                "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
            ),
        ),
        ModelSpec(
            "efficientnet-b0",
            "mobilenets:efficientnet",
            size=160,
            min_size=32,
            parameters=4_062_374,
            macs=196_511_200,
            checkpoint=Checkpoint(
                "timm/efficientnet_b0.ra_in1k",
                "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
                "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
            ),
        ),
        ModelSpec(
            "resnet18",
            "resnets:resnet18",
            size=160,
            min_size=32,
            parameters=11_191_242,
            macs=925_291_520,
            checkpoint=Checkpoint(
                "timm/resnet18.a1_in1k",
                "491b427b45c94c7fb0e78b5474cc919aff584bbf",
                "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            ),
        ),
    )
}


def find_model(name: str) -> ModelSpec:
    """Return the Keras model of this name, or refuse a name that is unknown or is YOLO's."""
    if name in YOLO_MODELS:
        raise InputError(
            f"{name} is trained by Ultralytics, and takes no part in sweeps, searches or "
            "pretraining. Use `edgecnn train`, or another --model."
        )
    if name not in MODELS:
        raise InputError(
            f"There is no model named {name!r}.{did_you_mean(name, [*MODELS, *YOLO_MODELS])} "
            "`edgecnn models` lists them."
        )
    return MODELS[name]
