"""Programs from conda-forge, installed on first use into the user's cache."""

import asyncio
import fcntl
import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rabbet.sandbox.errors import SandboxError

KUBERNETES_VERSION = "1.34"

DownloadProgress = Callable[[int, int], None]
"""Called with the bytes fetched and the bytes in all, which is 0 while that is not known."""


@dataclass(frozen=True)
class Toolset:
    """A set of conda-forge packages, and the programs that they provide."""

    name: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]


CONTROL_PLANE = Toolset(
    f"kubernetes-{KUBERNETES_VERSION}",
    (f"kubernetes-server {KUBERNETES_VERSION}.*", f"kubernetes-client {KUBERNETES_VERSION}.*", "etcd"),
    ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"),
)
HELM = Toolset("helm-3.19", ("kubernetes-helm 3.19.*",), ("helm",))
PROMETHEUS = Toolset("prometheus-2", ("prometheus 2.*",), ("prometheus",))


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rabbet"


def check_bin_dir(bin_dir: Path, toolset: Toolset = CONTROL_PLANE) -> Path:
    if missing := _missing(bin_dir, toolset):
        raise SandboxError(f"{bin_dir} has no executable {', '.join(missing)}; add what is missing or drop --bin-dir")
    return bin_dir.absolute()


def install(toolset: Toolset, progress: DownloadProgress = lambda done, total: None) -> Path:
    """Returns the folder that holds the toolset's programs, fetching them if need be."""
    prefix = cache_dir() / toolset.name
    # Written last, so that an interrupted install is done again.
    complete = prefix / ".complete"

    def is_installed() -> bool:
        return complete.exists() and not _missing(prefix / "bin", toolset)

    if is_installed():
        return prefix / "bin"
    progress(0, 0)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{toolset.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_installed():
                shutil.rmtree(prefix, ignore_errors=True)
                _fetch(toolset, prefix, progress)
                check_bin_dir(prefix / "bin", toolset)
                complete.touch()
    except OSError as error:
        raise SandboxError(f"cannot write to {cache_dir()}: {error.strerror}; set XDG_CACHE_HOME") from error
    return prefix / "bin"


def _missing(bin_dir: Path, toolset: Toolset) -> list[str]:
    return [name for name in toolset.programs if not shutil.which(name, path=bin_dir)]


def _fetch(toolset: Toolset, prefix: Path, progress: DownloadProgress) -> None:
    import rattler
    from rattler.install import InstallerReporter

    fetched: list[int] = []

    class Reporter(InstallerReporter):
        def __init__(self, total_bytes: int) -> None:
            self.total_bytes = total_bytes

        def on_download_start(self, cache_entry: int) -> int:
            fetched.append(0)
            return len(fetched) - 1

        def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
            fetched[download_idx] = done
            progress(sum(fetched), self.total_bytes)

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], toolset.packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        total_bytes = sum(record.size or 0 for record in records)
        reporter = Reporter(total_bytes)  # type: ignore[abstract]  # The protocol's other methods do nothing.
        await rattler.install(records, prefix, show_progress=False, execute_link_scripts=False, reporter=reporter)
        progress(total_bytes, total_bytes)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's exceptions have no common base
        raise SandboxError(
            f"could not install {', '.join(toolset.packages)} for {platform.machine()} from conda-forge: {error}\n"
            f"Check the network, or pass --bin-dir with a folder that holds {', '.join(toolset.programs)}."
        ) from error
