"""The command's manners, its report, and the commands that the docs show."""

import hashlib
import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from example_models import path_of
from generate import PAGES
from helpers import PROGRAM, ROOT, cli, model, saved

import onnxsurgeon
from onnxsurgeon.surgery.catalogue import all_rules

EXAMPLES = re.findall(r"`onnxsurgeon (fix .*)`", (ROOT / "examples" / "README.md").read_text())


def on_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "PATH": os.environ["PATH"], **variables}
    with subprocess.Popen([PROGRAM, *words], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux reports that the other side has closed
            pass
    os.close(ours)
    return shown.decode()


def without(module, *words):
    """The command in a Python that cannot find the module."""
    code = f"import sys; sys.modules[{module!r}] = None; from onnxsurgeon.cli.app import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True)


@pytest.mark.parametrize("command", EXAMPLES)
def test_example_command(command, tmp_path):
    assert "runs and matches" in cli(*shlex.split(command), "-o", tmp_path / "out.onnx", cwd=ROOT).stdout


def test_summary_and_report(tmp_path):
    original = shutil.copy(path_of("gpt2-2024"), tmp_path / "my model.onnx")
    done = cli("fix", "my model.onnx", "--seq", 4, "--past", 2, "--report", "report.json", cwd=tmp_path)
    assert not done.stderr
    assert re.search(r"past_sequence_length = 2 +--past", done.stdout)
    assert re.search(r"attention_mask +int64 +1x6", done.stdout)
    assert "gelu-tanh-to-erf, within 0.5%" in done.stdout
    assert "gen-settings -M 'my model.fixed.onnx' --input-visibility private" in done.stdout

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["format_version"] == 1
    for key, path in (("original", original), ("result", tmp_path / "my model.fixed.onnx")):
        assert report[key]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert report["versions"]["onnx"] == onnx.__version__
    assert [check["name"] for check in report["checks"] if check["ran"]] == ["onnxruntime", "ezkl", "tract"]


def test_help_and_version_load_no_backend():
    assert cli("--version").stdout == f"onnxsurgeon {onnxsurgeon.__version__}\n"
    done = cli("fix", "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "Examples:" in done.stdout
    assert not re.search(r"\| +(onnx|numpy)$", done.stderr, re.MULTILINE)


def test_names_from_a_model_stay_text(tmp_path):
    symbol = "[red]n\x1b[2J; touch pwned $(id)'"
    proto = model("(float[2,n] x) => (y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = symbol
    saved(proto, tmp_path)
    shown = cli("inspect", "model.onnx", cwd=tmp_path).stdout
    assert "[red]n\\x1b[2J" in shown
    assert "\x1b" not in shown + cli("fix", "model.onnx", cwd=tmp_path, code=1).stderr

    pasted = shown.splitlines()[-1].replace("onnxsurgeon", PROGRAM, 1)
    subprocess.run(["bash", "-c", f"{pasted} --no-verify"], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "model.fixed.onnx"}


def test_colour_only_on_a_terminal_that_wants_it(tmp_path):
    words = "fix", path_of("misspelt"), "--no-verify", "-o", tmp_path / "out.onnx"
    assert "\x1b[" in on_terminal(*words)
    plain = on_terminal(*words, NO_COLOR="1")
    assert "folding and rewriting" in plain
    assert "\x1b" not in plain


@pytest.mark.parametrize("shape", ["1x3x2", "1,3,2", "[1, 3, 2]"])
def test_flags_as_people_type_them(shape, tmp_path):
    path = saved(model('(float[a,b,c] "in:0.x=y") => (y) { y = Neg("in:0.x=y") }'), tmp_path)
    assert "1x3x2" in cli("fix", path, "--shape", f"in:0.x=y={shape}", "--no-verify").stdout


@pytest.mark.parametrize("flags", [["--seq", "-1"], ["--seq", "four"], ["--shape", "x"], ["--target", "ezk"]])
def test_wrong_usage_exits_with_2(flags):
    assert not cli("fix", path_of("bert"), *flags, code=2).stdout


def test_without_ezkl_its_limits_still_hold(tmp_path):
    out = "-o", tmp_path / "out.onnx"
    assert "not installed" in without("ezkl", "fix", path_of("misspelt"), *out).stdout
    assert "ezkl lacks Det" in without("ezkl", "fix", path_of("determinant"), *out).stderr
    done = without("ezkl", "tune", tmp_path / "out.onnx", "-o", tmp_path / "settings.json")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "pip install '.[ezkl]'" in line


def test_rules_lists_and_describes():
    listing = cli("rules").stdout
    assert [line.split()[0] for line in listing.splitlines()[1:]] == [rule.name for rule in all_rules()]
    assert "ad - bc" in cli("rules", "determinant-2x2", "--rules", ROOT / "examples" / "my_rules.py").stdout
    assert "Did you mean masked-softmax?" in cli("rules", "masked-sofmax", code=2).stderr


@pytest.mark.parametrize("page", PAGES)
def test_generated_docs_are_current(page):
    assert (ROOT / "docs" / page).read_text() == PAGES[page](), "run `make docs`"


def test_the_readme_leads_to_a_verified_proof(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = re.findall(
        r"^onnxsurgeon ((?:compile|run|setup|prove|verify) .*)", (ROOT / "README.md").read_text(), re.M
    )
    assert "the proof is valid" in [cli(*words.split(), cwd=tmp_path) for words in commands][-1].stdout


def test_the_tutorial_leads_to_an_approval(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {**os.environ, "PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"}
    for code in re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.S):
        done = subprocess.run(
            ["sh", "-ec", code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert re.search(r"the proof is valid.*label +1 +approve", done.stdout, re.S)
    assert "request 4711" in done.stdout and "output_probability" not in done.stdout
