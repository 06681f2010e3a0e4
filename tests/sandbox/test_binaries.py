from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from rabbet.sandbox import binaries
from rabbet.sandbox.errors import SandboxError

TOOLSET = binaries.Toolset("tool-1", ("tool 1.*",), ("tool",))


@pytest.fixture
def fetches(tmp_path, monkeypatch):
    fetched = []

    def fetch(toolset, prefix, progress):
        fetched.append(toolset)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "tool").touch(mode=0o755)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(binaries, "_fetch", fetch)
    return fetched


def test_installs_that_begin_together_fetch_once(fetches, tmp_path):
    all_found_it_missing = Barrier(4, timeout=60)

    with ThreadPoolExecutor(4) as threads:
        found = set(threads.map(lambda _: binaries.install(TOOLSET, lambda *_: all_found_it_missing.wait()), range(4)))

    assert found == {tmp_path / "rabbet" / "tool-1" / "bin"}
    assert len(fetches) == 1


@pytest.mark.parametrize("lost", [".complete", "bin/tool"])
def test_an_interrupted_or_damaged_install_is_done_again(fetches, lost):
    (binaries.install(TOOLSET).parent / lost).unlink()

    assert (binaries.install(TOOLSET) / "tool").exists()
    assert len(fetches) == 2


def test_a_cache_that_cannot_be_written_is_named_with_the_fix(fetches, tmp_path):
    (tmp_path / "rabbet").touch()

    with pytest.raises(SandboxError, match=r"cannot write to .*rabbet.*XDG_CACHE_HOME"):
        binaries.install(TOOLSET)
