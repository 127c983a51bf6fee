"""torchrun, Dask and S3, each for real and on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest
import torch
from safetensors.torch import load_file

import lca
import plap
from datasets_on_disk import files_in, generated
from plap import PlapError
from unity_captures import LEVELS, save_solo
from unity_tools import ingest_unity

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(*command, **environment):
    process = subprocess.Popen(list(map(str, command)), env=os.environ | environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def torchrun(script):
    """Runs a script as two gloo processes."""
    Path("script.py").write_text(script)
    where = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [BIN / "torchrun", "--nproc-per-node=2", *where, "script.py"], env=environment, check=True, timeout=200
    )


def test_two_processes_train_and_score_a_detector(demo, tiny_detector):
    options = {"method": "detector", "detector": str(tiny_detector("rt_detr_v2")), "steps": 3, "batch_size": 2}
    train_set, val_set = map(str, demo)
    torchrun(
        f"""
import lca

run = lca.train({train_set!r}, val_shards={val_set!r}, **{options})
lca.evaluate({val_set!r}, detector=run, boxes_only=True, min_score=0, json="two.json")
"""
    )
    lca.evaluate(val_set, detector="runs/detector", boxes_only=True, min_score=0, json="one.json")
    one, two = (json.loads(Path(f"{name}.json").read_text())["average_precision"] for name in ("one", "two"))
    assert one == two and one[-1]["false_positives"] > 0


def test_two_processes_train_resume_and_evaluate_as_one(demo, quick):
    # Three pairs over two processes, from shards of four and two samples: every share is uneven.
    options = quick | {"backbone": str(quick["backbone"]), "steps": 4, "batch_size": 3, "save_every": 2}
    train_set, val_set = map(str, demo)
    torchrun(
        f"""
import contextlib, lca
from plap_cli.lca_main import main

def stop(stage, done, total):
    if done == 3:
        raise KeyboardInterrupt

options = {options} | dict(shards={train_set!r}, val_shards={val_set!r})
for method in ("lca+decoder", "night"):
    lca.train(out=f"two/{{method}}", method=method, **options)
lca.train(out="one-block", method="lca", blocks=1, **options)  # It has a single buffer.
with contextlib.suppress(KeyboardInterrupt):
    lca.train(out="resumed", progress=stop, **options)
lca.train(out="resumed", **options)
words = "evaluate --model resumed --limit 3 --device cpu --precision float32 --json two.json --shards"
main([*words.split(), {val_set!r}])
"""
    )
    for method in ("lca+decoder", "night"):
        lca.train(train_set, val_shards=val_set, out=f"one/{method}", method=method, **options)
        one, two = (load_file(f"{side}/{method}/resume.safetensors") for side in ("one", "two"))
        # Adam's first moment is the gradients' running mean, so it shows their scale, which the weights hide.
        for part in (":exp_avg", ".weight"):
            own, other = (
                torch.cat([side[name].flatten() for name in one if name.endswith(part)]) for side in (one, two)
            )
            assert (own - other).norm() < 1e-3 * own.norm(), method
    assert Path("resumed/last.safetensors").read_bytes() == Path("two/lca+decoder/last.safetensors").read_bytes()
    lca.evaluate(val_set, "resumed", limit=3, device="cpu", precision="float32", json="one.json")
    assert json.loads(Path("two.json").read_text())["results"] == json.loads(Path("one.json").read_text())["results"]


def test_a_dask_cluster_writes_the_same_bytes_and_survives_a_killed_worker():
    import distributed

    address = f"tcp://127.0.0.1:{free_port()}"
    local = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = [BIN / "dask", "worker", address, "--host=127.0.0.1", "--nthreads=1", "--no-nanny", *local]
    with (
        running(BIN / "dask", "scheduler", f"--host={address}", *local),
        running(*worker) as doomed,
        running(*worker),
        distributed.Client(address, timeout=90, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=90)

        def kill_one(stage, done, total):
            if stage == "Writing" and done >= 4:
                doomed.kill()

        options = {"limit": 40, "shard_size": 2, "severity": "3,night"}
        generated("demo", None, out="cluster", scheduler=address, progress=kill_one, **options)
        assert doomed.poll() is not None
        ingest_unity(save_solo(), order=LEVELS, shard_size=1, out="cluster-unity", scheduler=address)
    generated("demo", None, out="local", **options)
    ingest_unity("solo", order=LEVELS, shard_size=1, out="local-unity", workers=1)
    assert files_in("cluster") == files_in("local") and files_in("cluster-unity") == files_in("local-unity")


@pytest.fixture
def bucket(monkeypatch):
    if not (minio := shutil.which("minio")):
        pytest.skip("install MinIO")
    port, key, secret = free_port(), "dummy-key", "dummy-secret"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    server = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with running(
        minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs", "store", **server
    ):

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listening)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        fsspec.filesystem("s3").mkdir("sets")
        yield "s3://sets"


@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_shards_on_s3_resume_verify_and_train(bucket, layout, quick, cli):
    options, url = {"limit": 5, "shard_size": 2, "format": layout}, f"{bucket}/demo"

    def stop(stage, done, total):
        if stage == "Writing" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generated("demo", None, out=url, progress=stop, **options)
    with pytest.raises(PlapError, match="unfinished"):
        plap.open_shards(url)
    with pytest.raises(PlapError, match="seed"):
        generated("demo", None, out=url, seed=1, **options)
    remote, local = generated("demo", None, out=url, workers=2, **options), generated("demo", None, **options)

    stored = fsspec.filesystem("s3", use_listings_cache=False).cat("sets/demo", recursive=True, on_error="omit")
    assert {name.removeprefix("sets/demo/"): data for name, data in stored.items()} == files_in("out")
    assert list(remote) == list(local) and "intact" in cli("plap verify", url)
    runs = [
        lca.train(shards, out=f"run-{workers}", workers=workers, **quick) for workers, shards in enumerate(("out", url))
    ]
    assert len({(run / "last.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_opening_a_set_on_s3_takes_the_same_few_requests_at_any_size(bucket, layout, monkeypatch):
    store, requests = fsspec.get_filesystem_class("s3"), []
    call = store._call_s3

    def counted(self, method, *args, **options):
        requests.append(method)
        return call(self, method, *args, **options)

    monkeypatch.setattr(store, "_call_s3", counted)
    counts = []
    for limit in (2, 24):
        generated("demo", None, out=f"{bucket}/{limit}", limit=limit, shard_size=2, format=layout, severity=1)
        requests.clear()
        assert len(plap.open_shards(f"{bucket}/{limit}").index()) == limit
        counts.append(len(requests))
    assert 0 < counts[0] == counts[1] <= 5, requests


def test_missing_credentials_are_a_message(bucket, cli, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    assert "Check the credentials" in cli("plap inspect", f"{bucket}/demo", status=1)
