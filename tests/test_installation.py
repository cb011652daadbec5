"""The wheel holds everything, rules included, and works away from the checkout."""

import os
import shutil
import subprocess
import sys

from example_models import path_of
from helpers import ROOT


def test_an_installed_copy_fixes_a_model(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "examples", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", site, source], check=True)
    modules = {path.relative_to(site) for path in site.glob("onnxsurgeon/**/*.py")}
    assert modules >= {path.relative_to(ROOT) for path in ROOT.glob("onnxsurgeon/**/*.py")}

    code = "import onnxsurgeon.rules.masks as rules; print(rules.__file__); from onnxsurgeon.cli.app import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "fix", path_of("bert"), "--seq=4", "-o", "out.onnx"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith(str(site))
    assert "masked-softmax" in done.stdout
