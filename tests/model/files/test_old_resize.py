"""Resize and Upsample as earlier opsets define them."""

import pytest
from helpers import assert_close, model, normal, operators, quick, run

TF = 'coordinate_transformation_mode = "tf_half_pixel_for_nn"'
CROP = 'coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value = 2.5'


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<scales = [1.0, 1.0, 1.5, 2.5]>(x)"),
        (7, 'Upsample<mode = "linear", scales = [1.0, 1.0, 1.5, 2.5]>(x)'),
        (9, "Upsample(x, up)"),
        (9, 'Upsample<mode = "linear">(x, up)'),
        (10, "Resize(x, up)"),
        (10, "Resize(x, down)"),
        (10, "Resize(x, mixed)"),
        (10, 'Resize<mode = "linear">(x, mixed)'),
        (11, f'Resize<{TF}, nearest_mode = "floor">(x, none, none, sizes)'),
        (11, f'Resize<{TF}, nearest_mode = "round_prefer_ceil">(x, none, up)'),
        (12, f"Resize<{TF}>(x, none, mixed)"),
        (11, f'Resize<{TF}, mode = "linear">(x, none, up)'),
        (11, 'Resize<mode = "cubic">(x, none, none, sizes)'),
        (11, f"Resize<{CROP}>(x, roi, none, sizes)"),
        (13, f'Resize<{CROP}, mode = "linear">(x, roi, "", sizes)'),
    ],
)
def test_old_forms(opset, node):
    original = model(
        f"""(float[1,2,5,7] x) => (y) <float[4] up = {{1, 1, 1.5, 2.5}}, float[4] down = {{1, 1, 0.6, 0.45}},
        float[4] mixed = {{1, 1, 0.6, 1.7}}, float[0] none = {{}}, int64[4] sizes = {{1, 2, 5, 9}},
        float[8] roi = {{0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8}}> {{ y = {node} }}""",
        opset,
    )
    x, fixed = normal(1, 2, 5, 7), quick(original).model
    assert "Resize" not in operators(fixed)
    assert_close(run(fixed, x=x), run(original, x=x))
