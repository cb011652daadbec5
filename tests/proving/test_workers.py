"""The recipe for a cluster with TLS in docs/circuits.md, with Dask's own commands."""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import trustme
from circuits import classifier, rows
from helpers import PROGRAM, ROOT, cli

import onnxsurgeon

NO_DASHBOARD = "--no-dashboard --dashboard-address 127.0.0.1:0"


def test_a_cluster_with_tls_serves_only_who_has_a_certificate(tmp_path):
    authority = trustme.CA()
    node = authority.issue_cert("127.0.0.1")
    ca, certificate, key = (tmp_path / name for name in ("ca.pem", "node.pem", "node.key"))
    for blob, path in (
        (authority.cert_pem, ca),
        (node.cert_chain_pems[0], certificate),
        (node.private_key_pem, key),
    ):
        blob.write_to_path(path)
    tls = [
        "--tls-ca-file",
        ca,
        "--tls-cert",
        certificate,
        "--tls-key",
        key,
        "--host",
        "127.0.0.1",
        *NO_DASHBOARD.split(),
    ]
    trusting = os.environ | {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(ca)}
    certified = trusting | {
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": str(certificate),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": str(key),
    }
    circuit = onnxsurgeon.compile(classifier(), tmp_path / "circuit", rows(32))
    circuit.setup(trial_srs=True)
    np.savez(data := tmp_path / "input.npz", x=rows(1))

    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(
                subprocess.Popen([Path(PROGRAM).with_name("dask"), *words, *tls], cwd=tmp_path)
            )
            stack.callback(process.terminate)
            return process

        found = tmp_path / "scheduler.json"
        scheduler = start(
            "scheduler",
            "--protocol",
            "tls",
            "--port",
            "0",
            "--scheduler-file",
            found,
        )
        while not (found.exists() and found.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(found.read_text())["address"]
        worker = start(
            "worker", address, "--nthreads", "1", "--memory-limit", "0", "--local-directory", tmp_path
        )
        prove = "prove", circuit.path, "--data", data, "-o", tmp_path / "proof.json", "--cluster", address
        cli(*prove, env=certified)
        refused = cli(*prove, env=trusting, code=2)
        nanny = psutil.Process(worker.pid)
        sockets = [
            y for x in (psutil.Process(scheduler.pid), nanny, *nanny.children()) for y in x.net_connections()
        ]

    assert {x.laddr.ip for x in sockets if x.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert any(NO_DASHBOARD in page.read_text() for page in ROOT.glob("docs/*.md"))
    assert address.startswith("tls://") and "cannot reach a scheduler" in refused.stderr
    shown = onnxsurgeon.verify(tmp_path / "proof.json", circuit.key_path, trial_srs=True)
    assert shown["logits"].tolist() == circuit.run(rows(1)).outputs[0]["logits"].tolist()
