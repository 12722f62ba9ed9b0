import gzip
import hashlib
import http.server
import os
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.data import download
from capsctl.data.loading import load_dataset
from capsctl.data.sources import mnist, smallnorb
from capsctl.errors import UserError

import formats


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves small files for every data set, with the product's checksums set to theirs."""
    from torchvision.datasets import SVHN

    (served := tmp_path / "served").mkdir()
    formats.write_idx(served)
    formats.write_cifar(served, monkeypatch, archive=True)
    formats.write_svhn(served)
    formats.write_affnist(served)
    formats.write_norb(served)

    def md5(name, unpack=bytes):
        return hashlib.md5(unpack((served / name).read_bytes())).hexdigest()

    monkeypatch.setitem(
        mnist.CHECKSUMS, "MNIST", [md5(f"{n}.gz", gzip.decompress) for n in mnist.FILES]
    )
    monkeypatch.setattr(
        SVHN,
        "split_list",
        {
            s: [SVHN.split_list[s][0], f"{s}_32x32.mat", md5(f"{s}_32x32.mat")]
            for s in ("train", "test")
        },
    )
    monkeypatch.setattr(
        smallnorb, "REMOTES", [type(r)(r.name, r.bases, md5(r.name)) for r in smallnorb.REMOTES]
    )
    state = SimpleNamespace(fault=None, victim="", requests=[], once=[])
    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            fault = state.fault if state.victim in self.path else None
            fault = state.once.pop() if state.once else fault
            body = (served / self.path[1:]).read_bytes()
            body = body[:80] + b"wrong" + body[85:] if fault == "altered" else body
            self.send_response({"absent": 404, "busy": 503}.get(fault, 200))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if fault == "cut off" else body)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("CAPSCTL_MIRROR", f"http://127.0.0.1:{running.server_port}")
        yield state
        running.shutdown()


def load(name, root, **settings):
    return load_dataset(DataConfig(name=name, root=str(root), **settings), 0)


FIRST_FILES = {
    "mnist": "train-images-idx3-ubyte.gz",
    "cifar10": "cifar-10-python.tar.gz",
    "svhn": "train_32x32.mat",
    "affnist": "test.mat.zip",
    "smallnorb": "training-dat.mat.gz",
}


@pytest.mark.parametrize("name", FIRST_FILES)
def test_a_failed_download_leaves_nothing_and_a_good_one_happens_once(server, tmp_path, name):
    root, server.victim = tmp_path / "data", FIRST_FILES[name]
    for server.fault, cause in (
        ("cut off", "broke off"),
        ("altered", "checksum"),
        ("absent", "Not Found"),
    ):
        with pytest.raises(UserError, match=f"{server.victim}.*{cause}.*Put .* in {root}"):
            load(name, root)
        assert not [path for path in root.rglob("*") if path.is_file()]
    server.fault = None
    assert len(load(name, root).splits["train"]) >= formats.COUNT
    server.requests.clear()
    load(name, root)
    assert not server.requests


def test_download_false_never_touches_the_network(server, tmp_path):
    with pytest.raises(UserError, match="data.download is false.*t10k-labels-idx1-ubyte.gz"):
        load("mnist", tmp_path / "data", download=False)
    assert not server.requests and not (tmp_path / "data").exists()


def test_an_oversized_download_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit"):
        load("svhn", tmp_path / "data")


def test_a_passing_fault_is_tried_again_and_a_missing_file_is_not(server, tmp_path):
    server.once = ["cut off", "busy"]
    assert len(load("svhn", tmp_path / "a").splits["train"]) == formats.COUNT
    server.fault, server.requests = "absent", []
    with pytest.raises(UserError, match="Not Found"):
        load("svhn", tmp_path / "b")
    assert len(server.requests) == 1


def test_smallnorbs_second_address_is_used_if_the_first_is_gone(server, tmp_path, monkeypatch):
    assert any("~yann" in base for base in smallnorb.REMOTES[0].bases)
    local = (os.environ["CAPSCTL_MIRROR"],) * 2
    monkeypatch.delenv("CAPSCTL_MIRROR")
    monkeypatch.setattr(smallnorb, "REMOTES", [replace(r, bases=local) for r in smallnorb.REMOTES])
    server.once = ["absent"]
    assert load("smallnorb", tmp_path / "data").splits and len(server.requests) == 7
