"""Inputs at URLs, on servers that the tests start on loopback."""

import io
import threading
import traceback

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import csv, feather, parquet
from reading import matrix, read, read_all
from s3_server import bucket  # noqa: F401
from scipy import sparse

import xpca
from xpca._sources.files import Files, open_files, remote

# ruff: noqa: F811
X = matrix(3000, 12)
TABLE = pa.table({f"c{index}": column for index, column in enumerate(X.T)})


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_SECONDS", (0, 0))


def as_npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def write_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("a", data=X, chunks=(1000, 6))


WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "columns.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "x.npz": lambda path: sparse.save_npz(path, sparse.csr_array(X)),
    "x.parquet": lambda path: parquet.write_table(TABLE, path, row_group_size=1000),
    "x.feather": lambda path: feather.write_feather(TABLE, path),
    "x.csv": lambda path: csv.write_csv(TABLE, path),
    "x.h5": write_hdf5,
    "x.zarr": lambda path: pytest.importorskip("zarr").create_array(path, data=X),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_from_a_bucket(bucket, tmp_path, name):
    WRITERS[name](tmp_path / name)
    bucket.fs.put(str(tmp_path / name), f"{bucket.name}/{name}", recursive=True)
    assert_array_equal(read(f"{bucket.url}/{name}", rows=700, memory=10**9).values, X)


def test_globs_and_folders_go_in_natural_order(bucket):
    for number, part in zip((1, 2, 10), np.split(X, 3), strict=True):
        bucket.fs.pipe(f"{bucket.name}/data/part-{number}.npy", as_npy(part))
    for pattern in ("data/part-*.npy", "data", "data/"):
        assert_array_equal(read(f"{bucket.url}/{pattern}", rows=700).values, X)
    variances = np.linalg.eigvalsh(np.cov(X.T))[:-3:-1]
    assert_allclose(xpca.PCA(2).fit(f"{bucket.url}/data").explained_variance_, variances)
    for missing in ("data/*.csv", "other.npy"):
        with pytest.raises(FileNotFoundError, match=bucket.name):
            read(f"{bucket.url}/{missing}")


@pytest.mark.parametrize("fault", ["replaced", "removed", "denied"])
def test_what_happens_to_an_object_midway_stops_the_job(bucket, fault):
    key = f"{bucket.name}/x.npy"
    bucket.fs.pipe(key, as_npy(X))
    reader = open_files(Files(f"s3://{key}"), memory=10**6)
    loaders = reader.loaders(100)
    next(loaders)()
    if fault == "replaced":
        bucket.fs.pipe(key, as_npy(-X))
        assert open_files(Files(f"s3://{key}")).stamps != reader.stamps
    elif fault == "removed":
        bucket.fs.rm(key)
    else:
        bucket.server.fault = lambda *request: 403
    message = "credentials" if fault == "denied" else "changed, truncated, replaced or removed"
    with pytest.raises((ValueError, PermissionError), match=rf"x\.npy: .*{message}"):
        [load() for load in loaders]


def test_a_bucket_that_fails_for_a_while(bucket):
    bucket.fs.pipe(f"{bucket.name}/x.npy", as_npy(X))
    reader, statuses = open_files(Files(f"{bucket.url}/x.npy")), [500, None]
    bucket.server.fault = lambda method, *_: method == "GET" and statuses and statuses.pop()
    assert_array_equal(read_all(reader, 500).values, X)
    assert not statuses


class Site:
    """Serves `content` at every address. `statuses` answer the next requests for a range."""

    def __init__(self, content):
        self.content, self.statuses, self.ranges = content, [], []

    def __call__(self, environ, start_response):
        from werkzeug import Response

        response = Response(self.content)
        if "HTTP_RANGE" in environ:
            self.ranges.append(environ["HTTP_RANGE"])
            if self.statuses and (status := self.statuses.pop(0)):
                return Response(status=status)(environ, start_response)
        response.add_etag()
        response.make_conditional(environ, True, len(self.content))
        return response(environ, start_response)


@pytest.fixture
def site(monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = Site(as_npy(X))
    server = pytest.importorskip("werkzeug.serving").make_server("127.0.0.1", 0, site, True)
    site.path = f"http://127.0.0.1:{server.server_port}/x.npy"
    site.url = site.path.replace("//", "//me:hush@") + "?signature=hush"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield site
    server.shutdown()


def test_passing_failures_are_retried_and_few_ranges_are_asked_for(site):
    site.statuses = [None, 503, 429]
    result = read(site.url, rows=10)
    assert_array_equal(result.values, X)
    assert result.reader.paths == (site.path,)
    assert len(site.ranges) < 10  # For 300 blocks.


@pytest.mark.parametrize(
    ("fault", "message"), [(500, "request failed"), (403, "request failed"), (0, "damaged")]
)
def test_no_error_shows_a_credential(site, fault, message):
    site.statuses = [None, *[fault] * 99]
    site.content = site.content if fault else b"?" * 99
    files = Files(site.url)
    with pytest.raises((OSError, ValueError), match=message) as caught:
        xpca.PCA(2).fit(files)
    assert site.path in str(caught.value)
    assert "hush" not in "".join(traceback.format_exception(caught.value)) + repr(files)
