"""The wheel holds everything, rules included, and works away from the checkout. Each job loads only what it needs."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from example_models import path_of
from helpers import PROGRAM, ROOT

pytestmark = pytest.mark.xdist_group("installation")
STORED = ROOT / "tests" / "released" / "0.2.0"
PROOF, KEY = STORED / "proof.json", STORED / "circuit" / "verifier.key"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("checkout") / "source", tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "examples", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--target", site, source], check=True)
    return site


@pytest.fixture
def installed(site, tmp_path):
    def command(*words, before="pass", code=0):
        script = f"import sys; {before}; from onnxsurgeon.cli.app import main; main()"
        done = subprocess.run(
            [sys.executable, "-c", script, *words],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        return done

    return command


def test_an_installed_copy_fixes_a_model(site, installed):
    def files(folder):
        return {
            path.relative_to(folder) for x in ("py", "in") for path in folder.glob(f"onnxsurgeon/**/*.{x}")
        }

    assert files(site) >= files(ROOT)
    before = "import onnxsurgeon.rules.fixed_point.masks as rules; print(rules.__file__)"
    printed = installed("fix", path_of("bert"), "--seq=4", "-o", "out.onnx", before=before).stdout
    assert printed.startswith(str(site))
    assert "masked-softmax" in printed


def test_an_installed_copy_compiles_verifies_and_writes_contracts(installed, tmp_path):
    installed("compile", STORED / "model.onnx", "--data", STORED / "data.json", "-o", "circuit")
    shown = installed("verify", PROOF, "--key", KEY, "--trial-srs", "--json")
    installed("solidity", KEY.parent, "-o", ".")
    assert json.loads(shown.stdout)["model"] in (tmp_path / "ModelVerifier.sol").read_text()


@pytest.mark.parametrize(
    "words",
    [("verify", PROOF, "--key", KEY), ("solidity", KEY.parent, "-o", ".")],
    ids=lambda words: words[0],
)
def test_a_missing_extra_is_named_in_one_line_that_needs_no_checkout(words, installed):
    (line,) = installed(*words, before="sys.modules['ezkl'] = None", code=2).stderr.splitlines()
    assert "[ezkl]" in line and re.search(r"pip install 'ezkl[<>][^']*23\.0\.5[^']*'", line)


@pytest.mark.parametrize(
    "words",
    [
        [PROGRAM, "verify", PROOF, "--key", KEY, "--trial-srs"],
        [
            sys.executable,
            "-c",
            "import sys, onnxsurgeon; onnxsurgeon.verify(*sys.argv[1:], True)",
            PROOF,
            KEY,
        ],
    ],
    ids=["command", "function"],
)
def test_no_process_of_a_verifier_loads_what_reads_a_model(words, tmp_path):
    """A child is killed when its work is done, so each notes an import as it begins."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        f"log = open({str(tmp_path / 'imports')!r}, 'a', buffering=1)\n"
        "sys.addaudithook(lambda event, about: event == 'import' and print(about[0], file=log))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    subprocess.run(words, env=environment, check=True, capture_output=True)
    packages = {name.partition(".")[0] for name in (tmp_path / "imports").read_text().split()}
    assert "ezkl" in packages  # which only the child loads
    assert packages.isdisjoint({"onnx", "onnx_ir", "onnxruntime", "tract"})
