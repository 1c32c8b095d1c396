"""Every model that edgecnn can train. Importing this loads no framework."""

from dataclasses import dataclass

from edgecnn.runtime.errors import InputError
from edgecnn.text import did_you_mean


@dataclass(frozen=True)
class Checkpoint:
    """ImageNet weights on the Hugging Face Hub, pinned."""

    repository: str
    revision: str
    sha256: str
    licence: str = "Apache-2.0"


@dataclass(frozen=True)
class ModelSpec:
    name: str
    builder: str  # "module:function" in this package
    size: int
    min_size: int
    # With a ten-class head at `size`. A test counts both on the built model.
    parameters: int
    macs: int
    checkpoint: Checkpoint | None = None


MODELS = {
    spec.name: spec
    for spec in (
        ModelSpec("lenet5", "classics:lenet5", 32, 16, parameters=61_709, macs=419_592),
        ModelSpec("resnet8", "resnets:resnet8", 32, 8, parameters=78_714, macs=12_501_632),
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
            "mobilenets:efficientnet_b0",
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
    if name not in MODELS:
        raise InputError(
            f"There is no model named {name!r}.{did_you_mean(name, MODELS)} "
            "`edgecnn models` lists them."
        )
    return MODELS[name]
