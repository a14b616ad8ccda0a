"""Looking after the cache from Python."""

import shutil

import kiln
from support import ROOT


def test_verify_and_prune(tmp_path, monkeypatch):
    cache = shutil.copytree(ROOT / "tests" / "released" / "cache", tmp_path / "cache")
    monkeypatch.setenv("KILN_CACHE_DIR", str(cache))
    (entry,) = cache.iterdir()
    assert (kiln.cache.verify(), kiln.cache.prune(), kiln.cache.prune("1 MB")) == ([], [], [])
    (entry / "kernel.ptx").write_text("")
    assert kiln.cache.verify() == kiln.cache.prune(10**9) == [entry.name]
    assert not entry.exists()
