"""Outputs and models at URLs, on moto's S3 server, also when it fails."""

import io
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import (  # noqa: F401
    exact_scores,
    files,
    in_empty_folder,
    matrix,
    refusal,
    run,
    save_shards,
)
from numpy.testing import assert_allclose, assert_array_equal
from s3_server import SECRET, bucket  # noqa: F401

import xpca
from xpca._cli import job
from xpca._output import atomic, remote
from xpca._output.checkpoint import Checkpoint

X = matrix()
SCORES = exact_scores(X, 2)


@pytest.fixture
def s3(bucket, in_empty_folder):  # noqa: F811
    save_shards(X)
    return bucket


def stored(s3, key):
    return io.BytesIO(s3.fs.cat(f"{s3.url}/{key}"))


def unfinished_uploads(s3):
    return s3.fs.call_s3("list_multipart_uploads", Bucket=s3.name).get("Uploads", [])


def test_the_commands_write_and_read_objects(s3):
    run(f"reduce 'in/*.npy' -k 2 -o {s3.url}/s.npy --model {s3.url}/model.npz")
    run(f"transform {s3.url}/model.npz 'in/*.npy' -o {s3.url}/deep/s.parquet")
    assert_allclose(np.load(stored(s3, "s.npy")), SCORES, atol=1e-9)
    assert_allclose(pd.read_parquet(stored(s3, "deep/s.parquet")), SCORES, atol=1e-9)
    assert "300 rows" in run(f"info {s3.url}/model.npz").stdout
    assert "--force" in refusal(f"reduce 'in/*.npy' -k 1 -o {s3.url}/s.npy")
    assert sorted(s3.objects()) == ["deep/s.parquet", "model.npz", "s.npy"]
    assert not unfinished_uploads(s3)


def test_python_saves_loads_and_transforms(s3):
    pca = xpca.PCA(2).fit(X)
    pca.save(f"{s3.url}/model.npz")
    loaded = xpca.load(f"{s3.url}/model.npz")
    assert_array_equal(loaded.components_, pca.components_)
    loaded.transform(X, out=f"{s3.url}/s.csv")
    assert_allclose(pd.read_csv(stored(s3, "s.csv")), SCORES, atol=1e-9)
    with pytest.raises(FileNotFoundError, match="absent"):
        xpca.load(f"{s3.url}/absent.npz")
    s3.server.fault = lambda method, *_: 403 if method == "GET" else None
    with pytest.raises(PermissionError, match="credentials"):
        xpca.load(f"{s3.url}/model.npz")


def test_an_upload_that_fails_midway_keeps_the_old_object(s3):
    url, content = f"{s3.url}/large", bytes(range(256)) * 24_000
    s3.fs.pipe(url, b"old")
    s3.server.fault = lambda method, path, query: 403 if "partNumber=2" in query else None
    with pytest.raises(OSError, match=url), atomic.atomic_write(url) as file:
        file.write(content)
    assert (s3.objects(), unfinished_uploads(s3)) == ({"large": b"old"}, [])
    passing = iter([500])
    s3.server.fault = lambda method, path, query: "partNumber=2" in query and next(passing, None)
    with atomic.atomic_write(url) as file:
        file.write(content)
    assert (s3.objects(), next(passing, None)) == ({"large": content}, None)


def test_a_job_that_fails_uploads_nothing(s3):
    run("fit 'in/*.npy' -k 2 -o model.npz")
    np.save("in/part-2.npy", np.full((5, 8), np.inf))
    assert "part-2.npy" in refusal(f"transform model.npz 'in/*.npy' -o {s3.url}/s.csv")
    assert not s3.objects()


@pytest.mark.parametrize("output", ["s.npy", "out/"])
def test_a_wrong_bucket_or_key_is_refused_before_the_fit(s3, output, monkeypatch):
    monkeypatch.delattr(job, "fit")
    assert "bucket" in refusal(f"reduce 'in/*.npy' -o s3://absent/{output}")
    assert not s3.fs.exists("absent")
    s3.server.fault = lambda method, *_: 403 if method in ("PUT", "POST") else None
    assert f"Can't write {s3.url}/{output}" in refusal(f"reduce 'in/*.npy' -o {s3.url}/{output}")


def test_a_folder_goes_on_after_the_server_failed(s3):
    line = f"reduce 'in/*.npy' -k 2 -o {s3.url}/out/"
    s3.server.fault = lambda method, path, _: method == "PUT" and path.endswith("2.npy") and 403
    assert "out/part-2.npy" in refusal(line)
    s3.server.fault = None
    assert "out/part-2.npy" not in s3.objects()
    summary = run(line).stderr
    assert "the fit had finished" in summary
    assert "1 file written, 2 skipped" in summary
    written = [np.load(stored(s3, f"out/part-{number}.npy")) for number in range(3)]
    assert_allclose(np.concatenate(written), SCORES, atol=1e-9)
    assert not any(SECRET.encode() in content for content in s3.objects().values())
    s3.fs.pipe(f"{s3.url}/out/part-0.npy", stored(s3, "out/part-1.npy").read())
    assert "part-0.npy already exists and has changed" in refusal(line)
    assert "not from this job" in refusal(f"{line} --whiten")


def test_a_live_lease_refuses_a_job_and_a_dead_one_is_taken_over(s3, monkeypatch):
    monkeypatch.setattr(remote, "_RENEWAL_SECONDS", 0.01)
    line, lease = f"reduce in/part-0.npy -k 2 -o {s3.url}/out/", f"{s3.url}/out/.xpca/lease"
    with remote.locked(f"{s3.url}/out/.xpca", f"{s3.url}/out/"):
        # However busy the machine, the holder renews its lease while the second job waits.
        def until_renewed(seconds):
            before = s3.fs.cat_file(lease)
            while s3.fs.cat_file(lease) == before:
                time.sleep(seconds)

        with monkeypatch.context() as patch:
            patch.setattr(remote, "sleep", until_renewed)
            assert "Another job is using" in refusal(line)
    s3.fs.pipe(lease, b"of a killed job")
    run(line)
    assert not s3.fs.exists(lease)


def test_a_job_that_lost_its_lease_writes_nothing(s3, monkeypatch):
    plain = job.fit

    def fit_and_lose_the_lease(*arguments):
        s3.fs.pipe(f"{s3.url}/out/.xpca/lease", b"of another job")
        return plain(*arguments)

    monkeypatch.setattr(job, "fit", fit_and_lose_the_lease)
    assert "Another job is using" in refusal(f"reduce 'in/*.npy' -k 2 -o {s3.url}/out/")
    assert s3.objects() == {"out/.xpca/lease": b"of another job"}


@pytest.mark.parametrize(
    "line",
    [
        "reduce 'in/*.npy' -o {}/s.npy",
        "reduce 'in/*.npy' -o {}/s.xlsx",
        "reduce 'in/*.npy' -o {}/out/",
        "fit 'in/*.npy' -o m.npz --checkpoint {}/saved",
        "info {}/model.npz",
        "info model.npz {}/extra",
    ],
)
def test_a_password_in_a_url_is_never_printed(s3, line):
    assert "hunter2" not in refusal(line.format(f"s3://key:hunter2@{s3.name}"))


def test_a_url_never_overwrites_an_input(s3):
    url = Path("in/part-0.npy").resolve().as_uri()
    assert "overwrite the input" in refusal(f"reduce 'in/*.npy' -o {url} --force")
    for output in (f"s3a://{s3.name}/X.zarr", f"{s3.url}/X.zarr/inner.npy"):
        with pytest.raises(ValueError, match="overwrite the input"):
            atomic.check_output(output, [f"{s3.url}/X.zarr/"])


def test_a_job_from_objects_to_objects_resumes_and_stores_no_credential(s3):
    s3.fs.put("in", f"{s3.url}/in", recursive=True)
    line = f"reduce '{s3.url}/in/*.npy' -k 2 -o {s3.url}/out/ --checkpoint saved --model m.npz"
    s3.server.fault = lambda method, path, _: method == "PUT" and path.endswith("1.npy") and 403
    with pytest.raises(AssertionError, match=r"out/part-1\.npy"):
        run(line)
    s3.server.fault = None
    kept = [*files(hidden=True).values(), *s3.objects().values()]
    assert Path("saved/xpca-job.json").exists()
    assert not any(SECRET.encode() in content for content in kept)
    assert "2 files written, 1 skipped" in run(line).stderr
    assert_allclose(np.load(stored(s3, "out/part-2.npy")), SCORES[200:], atol=1e-9)
    assert "overwrite the input" in refusal(f"reduce '{s3.url}/in/*.npy' -o {s3.url}/in/ --force")
    s3.fs.pipe(f"{s3.url}/in/part-0.npy", Path("in/part-1.npy").read_bytes())
    assert "another input" in refusal(f"transform m.npz '{s3.url}/in/*.npy' -o {s3.url}/out/")


def test_a_signed_url_of_an_input_reaches_no_checkpoint(s3, monkeypatch):
    s3.fs.put("in/part-0.npy", f"{s3.url}/X.npy")
    url = s3.fs.sign(f"{s3.url}/X.npy")
    assert url.startswith(s3.server.endpoint)
    monkeypatch.setattr(Checkpoint, "finish", lambda self: None)
    summary = run(f"reduce '{url}' -k 2 -o out/ --checkpoint saved --model m.npz").stderr
    assert_allclose(np.load("out/X.npy"), exact_scores(X[:100], 2), atol=1e-9)
    assert not any(
        b"Signature" in content for content in [summary.encode(), *files(hidden=True).values()]
    )
