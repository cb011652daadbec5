"""Images become the numbers that the model's own pipeline would give it."""

import json

import numpy as np
import pytest
from helpers import cli, model, refusal, saved, with_weights
from onnx_ir import DataType
from PIL import Image

import onnxsurgeon
from onnxsurgeon import BadInput, Dataset
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.datasets import read_samples

PIXELS = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)


def read(data, shape, kind=DataType.FLOAT):
    (sample,) = read_samples(data, [[Input("x", kind, shape, Role.NUMBERS)]])
    return sample["x"]


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    return tmp_path / "a.PNG"


def configured(picture, **config):
    (path := picture.with_name("config.json")).write_text(json.dumps(config))
    return Dataset(picture, preprocessor=path)


def test_the_input_tells_the_layout(picture):
    np.testing.assert_allclose(read(picture, (1, 3, 8, 12))[0], PIXELS.transpose(2, 0, 1) / 255, 1e-6)
    np.testing.assert_array_equal(read(picture, (1, 8, 12, 3), DataType.UINT8)[0], PIXELS)
    grey = np.asarray(Image.fromarray(PIXELS).convert("L").resize((4, 4), Image.BILINEAR)) / 255
    np.testing.assert_allclose(read(picture, (1, 16))[0], grey.ravel(), 1e-6)
    assert "not the shape of an image" in refusal(BadInput, read, picture, (1, 5, 8, 12))


@pytest.mark.parametrize(
    "geometry",
    [
        {"size": 4, "crop_pct": 0.5},
        {"size": {"shortest_edge": 256}, "crop_size": {"height": 128, "width": 128}, "do_center_crop": True},
    ],
)
def test_a_configuration_crops_and_normalizes(geometry, picture):
    data = configured(picture, **geometry, do_normalize=True, image_mean=[0.1, 0.2, 0.3], image_std=0.5)
    right = (PIXELS[2:6, 4:8] / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(read(data, (1, 3, 4, 4))[0], right.transpose(2, 0, 1), atol=1e-6)


def test_a_step_that_is_not_known_is_refused(picture):
    assert "do_pad" in refusal(BadInput, read, configured(picture, size=4, do_pad=True), (1, 3, 4, 4))


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read(tmp_path / "a.png", (1, 8, 12, 3), DataType.UINT8)[0], PIXELS)


def test_deep_pixels_are_not_clipped(tmp_path):
    Image.fromarray(np.full((4, 4), 1000, np.uint16)).save(tmp_path / "a.png")
    assert "more than 8 bits" in refusal(BadInput, read, tmp_path / "a.png", (1, 1, 4, 4))


def test_a_picture_that_would_be_lost_is_refused(tmp_path):
    Image.fromarray(np.dstack([0 * PIXELS, PIXELS[..., 0]])).save(tmp_path / "a.png")
    assert "transparency alone" in refusal(BadInput, read, tmp_path / "a.png", (1, 1, 4, 4))
    Image.fromarray(PIXELS).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(PIXELS)])
    assert "several pictures" in refusal(BadInput, read, tmp_path / "a.tif", (1, 1, 4, 4))


def test_a_link_back_to_its_folder_is_not_followed(picture):
    picture.with_name("loop").symlink_to(picture.parent)
    assert read(picture.parent, (1, 16)).shape == (1, 16)


def test_a_folder_of_classes_is_compiled_and_run(tmp_path):
    graph = "(float[1,1,4,4] x) => (logits) { flat = Flatten(x) logits = MatMul(flat, w) }"
    path = saved(with_weights(model(graph), w=np.float32([[-1, 1]] * 16)), tmp_path)
    for name, least in {"dark": 0, "light": 156}.items():
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        for at, pixels in enumerate(
            np.random.default_rng(0).integers(least, least + 100, (8, 4, 4), np.uint8)
        ):
            Image.fromarray(pixels).save(folder / f"{at}.png")
    circuit = onnxsurgeon.compile(path, data=Dataset(folder.parent, image_mean=[0.5]))
    (folder / "8.png").write_text("This is no image.")
    shown = cli("run", circuit.path, "--data", folder.parent, "-o", tmp_path / "out.csv", code=1).stdout
    assert "and 1 unreadable" in shown and "circuit 100%" in shown and "16 of 16 (100%) are within" in shown
    assert "8.png" in (tmp_path / "out.csv").read_text().splitlines()[-1]
    assert "0.png" in refusal(BadInput, circuit.run, folder.parent, output=folder / "0.png")

    from_arrays = onnxsurgeon.compile(path, data=np.linspace(0, 1, 256, dtype=np.float32))
    assert "nothing says how images are prepared" in refusal(BadInput, from_arrays.run, folder)
