"""URLs reach their stores, and their credentials reach no message."""

import sys
import traceback

import pytest
from s3_server import bucket  # noqa: F401

from xpca._sources.urls import is_url, locate, redacted, url_errors


def test_paths_are_not_taken_for_urls():
    assert all(map(is_url, ["s3://b/x", "hf://datasets/a/b", "simplecache::gs://b/x"]))
    assert not any(map(is_url, ["x.npy", "C://data/x.npy", "./s3://x", "a:b.csv", None]))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("sftp://me:pa@ss@host:22/x.npy", "sftp://host:22/x.npy"),
        ("s3://KEY:SEC/RET@bucket/x.npy", "s3://bucket/x.npy"),
        ("s3://KEY:12/RET@bucket/x.npy", "s3://bucket/x.npy"),
        ("https://token@host/x.npy", "https://host/x.npy"),
        ("Got 'https://host/x.npy?sig=a%2F&se=1' back", "Got 'https://host/x.npy' back"),
        ("https://host/x.npy?download&token=abc", "https://host/x.npy"),
        ("https://host/x.npy?auth[key]=abc", "https://host/x.npy"),
        ("s3://bucket/part-?.npy", None),
        ("s3://bucket/run-?/lang=en/x.parquet", None),
        ("http://host:80/a@b.npy", None),
        ("hf://datasets/a/b@main/x.parquet", None),
        ("abfs://container@account/x.npy", None),
        ("what?a=b.csv", None),
    ],
)
def test_only_credentials_are_redacted(text, shown):
    assert redacted(text) == (shown or text)


def read(url):
    store, path = locate(url)
    with url_errors(url):
        return store.cat_file(path)


def test_an_object_is_read_or_its_fault_named(bucket):  # noqa: F811
    bucket.fs.pipe(f"{bucket.url}/x", b"data")
    assert read(f"{bucket.url}/x") == b"data"
    with pytest.raises(FileNotFoundError, match=f"{bucket.url}/y"):
        read(f"{bucket.url}/y")
    bucket.server.fault = lambda *request: 403
    with pytest.raises(PermissionError, match=f"{bucket.url}/x: .*credentials"):
        read(f"{bucket.url}/x")


def test_a_traceback_holds_no_password(bucket):  # noqa: F811
    url = f"s3://key:hunter2@{bucket.name}/x"
    with pytest.raises(OSError, match=f"{bucket.url}/x") as caught:
        read(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    with pytest.raises(ImportError, match="'remote' extra"):
        locate("memory://x")
