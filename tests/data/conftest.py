import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test, in place of the user's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("UNITRAIN_CACHE", str(folder))
    return folder


@pytest.fixture
def flower_photos(test_data):
    return test_data / "flower_photos"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder, and the loopback address at which it is served."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()
