"""How images are prepared for a model, as its preprocessor_config.json and the flags say."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, listed

CONFIGURATION = "preprocessor_config.json"
BILINEAR = 2  # Pillow's number for it.
STEPS = {
    "do_resize",
    "do_center_crop",
    "do_rescale",
    "do_normalize",
    "do_convert_rgb",
    "do_flip_channel_order",
}
OTHER_STEPS = ("rescale_offset", "include_top")  # These change pixels too, but are not named as steps.
UNCROPPED_FROM = (
    384  # ConvNeXt's processor, which ResNets share, stretches an image of this size and does not crop it.
)


@dataclass(frozen=True)
class Preparation:
    """An image is resized and cropped to the model's input, and each pixel becomes (pixel * scale - mean) / std."""

    scale: float | None = None  # By default it is 1/255 for an input of floats, and 1 for one of integers.
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    keeps_aspect: bool = False  # Whether the shorter side is resized, and not both.
    crop_share: Annotated[float, msgspec.Meta(ge=0.1, le=1)] = (
        1.0  # The share of that size which the input holds.
    )
    resample: Annotated[int, msgspec.Meta(ge=0, le=5)] = BILINEAR
    is_bgr: bool = False

    @classmethod
    def of(cls, data: Dataset, earlier: "Preparation | None" = None) -> "Preparation":
        """Start from the data's configuration, or else from an earlier preparation, and apply the flags."""
        found = _configured(Path(data.preprocessor)) if data.preprocessor else earlier or cls()
        mean, std = (
            None if x is None else tuple(np.ravel(x).tolist()) for x in (data.image_mean, data.image_std)
        )
        scale = found.scale if data.image_scale is None else data.image_scale
        found = replace(found, scale=scale, mean=mean or found.mean, std=std or found.std)
        if not all(0 < x < math.inf for x in (*found.std, 1 if scale is None else scale)):
            raise BadInput(
                "the images' scale and deviation must be above 0.", "Check --image-scale and --image-std."
            )
        return found

    def __str__(self) -> str:
        resized = "resized and cropped" if self.keeps_aspect or self.crop_share < 1 else "stretched"
        pixels = f"pixel * {self.scale:.6g}" if self.scale else "pixel / 255"
        mean, std = (", ".join(f"{x:g}" for x in own) for own in (self.mean, self.std))
        return f"{resized} to the input's size, and taken as ({pixels} - [{mean}]) / [{std}]"


def is_stated(data: Dataset) -> bool:
    """Tell whether a configuration or any flag says how the data's images are prepared."""
    return any(x is not None for x in (data.preprocessor, data.image_scale, data.image_mean, data.image_std))


def _configured(path: Path) -> Preparation:
    advice = "Prepare the images yourself, and give them as an .npz file."
    try:
        config = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        steps = (
            name
            for name, is_on in config.items()
            if is_on and (name.startswith("do_") or name in OTHER_STEPS)
        )
        if unknown := listed(name for name in steps if name not in STEPS):
            raise BadInput(f"{path} asks for {unknown}, which onnxsurgeon cannot do.", advice)
        return msgspec.convert(_geometry(config) | _colours(config), Preparation)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
    except (msgspec.MsgspecError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise BadInput(
            f"{path} is not a configuration of images that onnxsurgeon knows: {error}.", advice
        ) from error


def _geometry(config: dict[str, Any]) -> dict[str, Any]:
    """Sizes count only by their ratio, since the model's input may have been given another size."""
    size, found = config["size"], {"resample": config.get("resample", BILINEAR)}
    is_square = isinstance(size, dict) and "shortest_edge" not in size
    if not config.get("do_resize", True):
        raise LookupError("it does not resize images")
    if config.get("do_center_crop"):
        if config.get("crop_pct"):
            raise LookupError("it crops both by a size and by a share")
        # CLIP's older files give the shorter side as a plain number, and DeiT's give both sides so.
        is_clip = "CLIP" in str(config.get("image_processor_type") or config.get("feature_extractor_type"))
        keeps_aspect = not is_square and (isinstance(size, dict) or is_clip)
        return found | {"keeps_aspect": keeps_aspect, "crop_share": _side(config["crop_size"]) / _side(size)}
    if config.get("crop_pct"):
        is_cropped = _side(size) < UNCROPPED_FROM
        return found | ({"keeps_aspect": True, "crop_share": config["crop_pct"]} if is_cropped else {})
    if isinstance(size, dict) and not is_square:
        raise LookupError("it gives images of varying shapes")
    return found


def _colours(config: dict[str, Any]) -> dict[str, Any]:
    scale = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    found = {"scale": scale, "is_bgr": bool(config.get("do_flip_channel_order"))}
    if config.get("do_normalize", "image_mean" in config):
        found |= {name: np.ravel(config[f"image_{name}"]).tolist() for name in ("mean", "std")}
    return found


def _side(size: Any) -> float:
    if isinstance(size, dict) and size.get("height") != size.get("width"):
        raise LookupError("it crops images that are not square")
    return float(size.get("shortest_edge") or size["height"] if isinstance(size, dict) else size)
