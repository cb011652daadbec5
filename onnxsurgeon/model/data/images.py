"""Reads image files and folders, and prepares each image as the model's own pipeline would."""

import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, listed, shape_text
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.batches import Readers
from onnxsurgeon.model.data.preprocessors import Preparation
from onnxsurgeon.model.data.reading import as_tensor
from onnxsurgeon.model.data.spreadsheets import is_table
from onnxsurgeon.model.graph.values import Array

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".avif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
)
MODES = {1: "L", 3: "RGB"}  # Pillow's name for so many channels of 8 bits.


class _Frame(NamedTuple):
    """How an input holds one image."""

    channels: int
    height: int
    width: int
    are_channels_first: bool


def is_images(data: Dataset) -> bool:
    """Tell whether the data is an image file or a folder."""
    return bool(
        data.path and not is_table(data) and (data.path.suffix.lower() in SUFFIXES or data.path.is_dir())
    )


def image_files(data: Dataset) -> list[Path]:
    """Return the data's images in the order of their paths. Hidden files and folders are passed over."""
    if not (top := Path(data.source)).is_dir():
        return [top]
    if "files" not in data.parsed:
        found, visited = [], set[Path]()
        for folder, folders, names in os.walk(top, followlinks=True):
            visited.add(Path(folder).resolve())  # A link may lead back to it.
            shown = (name for name in folders if not name.startswith((".", "__MACOSX")))
            folders[:] = sorted(name for name in shown if Path(folder, name).resolve() not in visited)
            found += [
                Path(folder, x) for x in names if x.lower().endswith(SUFFIXES) and not x.startswith(".")
            ]
        if not found:
            raise BadInput(
                f"the folder {top} holds no images.",
                f"Give a file, or images that end in {listed(SUFFIXES, 4)}.",
            )
        data.parsed["files"] = sorted(found)
    return list(data.parsed["files"])


def names_of_sample(data: Dataset, count: int, number: int | None) -> list[str]:
    """Say which file a sample of a folder is, since its number follows from an order that the user does not see."""
    files = image_files(data)
    is_named = len(files) == count > 1 and number in range(count)
    return [f"sample {number} is {files[number or 0]}"] if is_named else []


def classes_of(data: Dataset) -> list[str]:
    """Return the name of each image's folder, if each lies in a folder of its class, and otherwise none."""
    places = [file.relative_to(data.source).parts for file in image_files(data)]
    return [parts[0] for parts in places] if all(len(parts) == 2 for parts in places) else []


def image_readers(data: Dataset, inputs: Sequence[Input], preparation: Preparation) -> Readers:
    """Describe how each sample is read from its images."""
    require_extra("PIL", "images", "pillow")
    if data.label is not None:
        raise BadInput("images take their labels from their folders.", "Leave --label out.")
    if len(inputs) != 1:
        names = listed(x.name for x in inputs)
        raise BadInput(
            f"an image feeds one input, and the model has {names}.", "Give the others a value with --pin."
        )
    (x,) = inputs
    frame = _frame(x)
    if not {len(preparation.mean), len(preparation.std)} <= {1, frame.channels}:
        raise BadInput(
            f"the images' mean or deviation does not suit {x.name}, which has {frame.channels} channels.",
            "Give --image-mean and --image-std one number, or one for each channel.",
        )

    def sample(files: Sequence[Path]) -> Tensors:
        pixels = np.stack([_prepared(file, frame, preparation, x.type.is_integer()) for file in files])
        return {x.name: as_tensor(str(files[0]), x, pixels.ravel())}

    return Readers.in_batches(image_files(data), math.prod(x.shape) // math.prod(frame[:3]), sample)


def _frame(x: Input) -> _Frame:
    """Tell the channels, the height and the width from the input's shape. A flat input is a grey square."""
    match x.shape:
        case (_, 1 | 3 as channels, height, width) if width not in MODES:
            return _Frame(channels, height, width, True)
        case (_, height, width, 1 | 3 as channels) | (height, width, 3 as channels) if height not in MODES:
            return _Frame(channels, height, width, False)
        case (_, height, width) if x.is_batched or x.shape[0] == 1:
            return _Frame(1, height, width, True)
        case (3, height, width):
            return _Frame(3, height, width, True)
        case (_, count) if math.isqrt(count) ** 2 == count > 1:
            return _Frame(1, math.isqrt(count), math.isqrt(count), True)
    raise BadInput(
        f"the input {x.name} is {shape_text(x.shape)}, which is not the shape of an image with 1 or 3 channels.",
        "Prepare the images yourself, and give them as an .npz file.",
    )


def _prepared(file: Path, frame: _Frame, preparation: Preparation, is_integer: bool) -> Array:
    image = _resized(_opened(file, MODES[frame.channels]), frame, preparation)
    pixels = np.asarray(image, np.float64).reshape(frame.height, frame.width, frame.channels)
    scale = preparation.scale or (1 if is_integer else 1 / 255)
    pixels = ((pixels * scale - preparation.mean) / preparation.std)[..., :: -1 if preparation.is_bgr else 1]
    return np.asarray(pixels.transpose(2, 0, 1) if frame.are_channels_first else pixels)


def _opened(file: Path, mode: str) -> Any:
    """Return the image upright, as a viewer shows it, and in the model's channels."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            if loss := _loss(image):
                raise BadInput(
                    f"{file} {loss}.", "Save it as a plain picture, or give its numbers as an .npz file."
                )
            return ImageOps.exif_transpose(image).convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, too large, or no image"
        raise BadInput(f"cannot read {file}: {cause}.", "Check that file, or remove it.") from error


def _loss(image: Any) -> str:
    """Say what a conversion to 8-bit grey or colour would lose of this image, if anything."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these, and not scale them.
        return "has more than 8 bits to a pixel"
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # A camera's further frames are previews.
        return "holds several pictures"
    if image.has_transparency_data:
        *colours, (least, most) = image.convert("RGBA").getextrema()
        if least < most and all(low == high for low, high in colours):
            return "is drawn in its transparency alone"
    return ""


def _resized(image: Any, frame: _Frame, preparation: Preparation) -> Any:
    """Stretch the image to the frame, or scale it and cut the frame out of its middle, rounding as transformers does."""
    size = np.array([frame.width, frame.height])
    whole = (size / preparation.crop_share + 1e-6).astype(int)
    if preparation.keeps_aspect:
        whole = (np.array(image.size) * (whole / image.size).max() + 1e-6).astype(int)
    corner = (whole - size) // 2
    return image.resize(whole.tolist(), preparation.resample).crop(
        [*corner.tolist(), *(corner + size).tolist()]
    )
