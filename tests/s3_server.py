"""moto's S3 server on loopback, with dummy credentials, and a way to make its requests fail."""

import logging
import os
import threading
import uuid
from functools import cache

import pytest

SECRET = "dummy-secret-key"


class Server:
    """`fault(method, path, query)` gives an HTTP status to answer with, or None to serve."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.fault = None
        self._moto = create_backend_app("s3")
        http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, daemon=True).start()

    def _serve(self, environ, start_response):
        request = (environ[key] for key in ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING"))
        status = self.fault and self.fault(*request)
        if not status:
            return self._moto(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        code = "AccessDenied" if status == 403 else "InternalError"
        start_response(f"{status} {code}", [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]


class Bucket:
    """A new bucket: `url` is "s3://NAME", and `fs` is an s3fs client of its `server`."""

    def __init__(self, server):
        import s3fs

        self.server, self.name = server, f"bucket-{uuid.uuid4().hex[:8]}"
        self.url = f"s3://{self.name}"
        self.fs = s3fs.S3FileSystem(use_listings_cache=False)
        self.fs.mkdir(self.name)

    def objects(self):
        """The bytes of each object, by its key."""
        return {path.partition("/")[2]: self.fs.cat(path) for path in self.fs.find(self.name)}


_server = cache(Server)


@pytest.fixture
def bucket(monkeypatch):
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    server = _server()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    # Keys in the environment come first, so the client looks nowhere else for them.
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_MAX_ATTEMPTS": "2",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    yield Bucket(server)
    server.fault = None
