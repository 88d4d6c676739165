"""These tests need no compiler, no torch and no network. Each gets an empty cache, and downloads nothing."""

import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KERNEL_BUILDER_CACHE", str(cache))
    yield
    assert not any(path.stat().st_size for path in cache.glob("downloads/*"))
