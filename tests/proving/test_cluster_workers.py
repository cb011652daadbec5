"""A cluster that lacks workers, and one whose worker starts again."""

import shutil

import pytest
from distributed import LocalCluster
from helpers import ROOT, refusal

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.proving import workers

STORED = ROOT / "tests" / "released" / "0.2.1"


@pytest.fixture
def setup(tmp_path):
    circuit = onnxsurgeon.load(shutil.copytree(STORED / "one-part" / "circuit", tmp_path / "circuit"))
    return lambda cluster: circuit.setup(srs=STORED / "trial.srs", cluster=cluster.scheduler_address)


@pytest.fixture
def cluster(tmp_path):
    local = {"host": "127.0.0.1", "protocol": "tcp://", "worker_dashboard_address": "127.0.0.1:0"}
    settings = {"dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path), "threads_per_worker": 1}
    with LocalCluster(n_workers=0, processes=False, **local, **settings) as started:
        yield started


def test_a_cluster_without_workers_is_reported_and_given_up(cluster, setup, monkeypatch, caplog):
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(workers, "POLL_SECONDS", 0.01)
    said = refusal(BadInput, setup, cluster)
    assert "no workers for 0 seconds" in said and "dask worker" in said
    assert caplog.text.count("the cluster has no workers; waiting up to 0 seconds") == 1


def test_a_new_worker_finds_the_keys_of_the_one_before(cluster, setup, tmp_path):
    made = []
    for _ in range(2):
        cluster.scale(1)
        setup(cluster)
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        made.append({file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.pk")})
    assert len(made[0]) == 1 and made[1] == made[0]


def test_a_folder_for_keys_that_others_can_write_is_refused(tmp_path):
    workers.lasting_home(tmp_path / "worker").chmod(0o777)
    assert "other users can write" in refusal(BadInput, workers.lasting_home, tmp_path / "worker")
