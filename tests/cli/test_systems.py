"""The commands on Linux, with the interfaces taken away that Windows or macOS lack. Neither system itself is tried."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from circuits import classifier
from helpers import ROOT, cli, saved, slow

STORED = ROOT / "tests" / "released" / "0.2.1" / "one-part"
KEY = STORED / "circuit" / "verifier.key"
DATA = STORED / "data.json"

# Every process runs this as it starts. Modules of others come first, since on Windows they take other ways.
LIKE_WINDOWS = """
import asyncio, concurrent.futures.thread, os, psutil, random, signal, subprocess, sys, tempfile

for name in ("fcntl", "resource", "pwd", "grp", "termios"):
    sys.modules[name] = None
for name in ("register_at_fork", "fork", "mkfifo", "getuid", "fchmod", "sched_getaffinity"):
    delattr(os, name)
subprocess.Popen.kill = lambda self, number=signal.SIGKILL: self.send_signal(number)
if "onnxsurgeon.backends.worker" not in sys.orig_argv:  # A worker uses it only where it is on Linux.
    del signal.SIGKILL
start = subprocess.Popen.__init__


def without_descriptors(self, *arguments, **options):
    assert not {"pass_fds", "preexec_fn"} & options.keys()
    start(self, *arguments, **options)


def refuse_files_in_use(event, about):
    if event == "os.rename":
        with open("/proc/self/maps") as maps:
            mapped = {line.split(maxsplit=5)[-1].strip() for line in maps}
        if mapped & {os.path.realpath(path) for path in about[:2]}:
            raise PermissionError(13, "the file is in use")


subprocess.Popen.__init__ = without_descriptors
sys.addaudithook(refuse_files_in_use)
"""

# On BSD and macOS, opening /dev/fd/N duplicates the descriptor, which keeps its position and is not truncated.
LIKE_BSD = """
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if (strncmp(path, "/dev/fd/", 8) == 0) return fcntl(atoi(path + 8), F_DUPFD_CLOEXEC, 0);
    return openat(AT_FDCWD, path, flags, mode);
}
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests imitate other systems on Linux")


def starting_with(code, folder):
    (folder / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(folder)}


@pytest.fixture
def on_windows(tmp_path):
    settings = {"env": starting_with(LIKE_WINDOWS, tmp_path), "cwd": tmp_path}
    saved(classifier(), tmp_path)
    return lambda *words, code=0: cli(*words, code=code, **settings)


def test_fix_inspect_and_verify_need_nothing_that_windows_lacks(on_windows, tmp_path):
    on_windows("fix", "model.onnx", "-o", "fixed.onnx")
    assert (tmp_path / "fixed.onnx").exists()
    assert "logits" in on_windows("inspect", "model.onnx").stdout
    assert "is valid" in on_windows("verify", STORED / "proof.json", "--key", KEY, "--trial-srs").stdout


@pytest.mark.slow
def test_a_key_is_inspected_and_a_model_with_weights_on_disk_is_fixed_on_windows(on_windows, tmp_path):
    assert "trial SRS" in on_windows("inspect", KEY).stdout
    saved(classifier(features=256, hidden=128), tmp_path)
    on_windows("fix", "model.onnx", "-o", "fixed.onnx")
    assert (tmp_path / "fixed.onnx").stat().st_size > 2**17


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["prove", KEY.parent, "--data", DATA, "-o", "out"], id="prove"),
        *slow(
            ["compile", "model.onnx", "--data", DATA, "-o", "out"],
            ["run", KEY.parent, "--data", DATA],
            ["setup", KEY.parent, "--trial-srs"],
            ["solidity", KEY.parent, "-o", "out"],
            ["audit", KEY.parent, "--key", KEY, "--against", "model.onnx", "--trial-srs"],
            ["inputs", "model.onnx", "-o", "out"],
        ),
    ],
)
def test_the_other_commands_say_in_one_line_to_use_wsl(words, on_windows, tmp_path):
    (line,) = on_windows(*words, code=2).stderr.splitlines()
    assert "WSL" in line and not (tmp_path / "out").exists()


@pytest.mark.skipif(not shutil.which("cc"), reason="this needs a C compiler")
def test_a_proof_is_made_where_dev_fd_duplicates_a_descriptor(tmp_path):
    library = tmp_path / "bsd.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=LIKE_BSD.encode(), check=True)
    script = f"""
import json, tempfile, onnxsurgeon
with tempfile.TemporaryFile(buffering=0) as file:
    file.write(b"text")
    assert open(f"/dev/fd/{{file.fileno()}}").read() == ""
circuit = onnxsurgeon.load({str(shutil.copytree(KEY.parent, tmp_path / "circuit"))!r})
key = circuit.setup(srs={str(STORED.parent / "trial.srs")!r})
print(json.dumps(onnxsurgeon.verify(circuit.prove({str(DATA)!r}), key, True)["logits"].tolist()))
"""
    shown = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"LD_PRELOAD": str(library)}
    )
    assert json.loads(shown) == json.loads((STORED / "verify.json").read_text())["outputs"]["logits"]


def test_without_linuxs_calls_a_worker_knows_its_memory_and_ends_with_its_parent():
    script = """
import sys, time, psutil
from onnxsurgeon.backends import worker
sys.platform = "darwin"
worker.die_with_parent(int(sys.argv[1]))
print(worker.peak_bytes(), flush=True)
time.sleep(60)
"""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as parent:
        child = psutil.Popen([sys.executable, "-c", script, str(parent.pid)], stdout=subprocess.PIPE)
        held = int(child.stdout.readline())
        assert child.poll() is None
    child.communicate()
    assert child.returncode == 1 and 10**6 < held < 10**9


def test_what_a_worker_prints_is_no_answer(tmp_path):
    script = "import os; from onnxsurgeon.backends.child import call; print(call(os.write, 1, b'noise'))"
    noisy = starting_with("print('started', end='', flush=True)", tmp_path)
    assert subprocess.check_output([sys.executable, "-c", script], env=noisy) == b"started5\n"
