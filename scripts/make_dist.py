"""Builds the wheel, the chart archive and an OCI image: `python -m scripts.make_dist dist`.

The image needs no daemon, no registry and no root. Its system is the build machine's Debian or Ubuntu release: a few
packages from apt's sources, unpacked and never configured. Elsewhere, build the Dockerfile.
"""

import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from rabbet.sandbox import binaries
from scripts.oci_archive import write_image

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
USER = 65532
# coreutils has the `sleep` of the chart's preStop hook, and base-files tells scanners which release this is.
PACKAGES = ("base-files", "ca-certificates", "coreutils", "libstdc++6", "python3", "tzdata")
CONFIG = {
    "User": f"{USER}:{USER}",
    "Env": ["PATH=/opt/rabbet/bin:/usr/bin", "PYTHONUNBUFFERED=1", "PYTHONDONTWRITEBYTECODE=1", "HOME=/tmp"],
    "Cmd": ["rabbet-provisioner"],
    "Labels": {f"org.opencontainers.image.{key}": PROJECT[key] for key in ("version", "description")},
}
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*argv, stdin=None):
    done = subprocess.run(argv, input=stdin, capture_output=True, check=False)
    if done.returncode:
        sys.exit(
            f"{shlex.join(map(str, argv))} failed:\n{(done.stdout + done.stderr).decode(errors='replace')[-4000:]}"
        )
    return done.stdout


def build_wheel(out):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", out, ROOT)
    return out / f"rabbet-{PROJECT['version']}-py3-none-any.whl"


def build_chart(out):
    run(binaries.install(binaries.HELM) / "helm", "package", ROOT / "deploy/chart", "--destination", out)
    return out / f"rabbet-{PROJECT['version']}.tgz"


def download_packages(state):
    """With an empty state of its own, apt fetches every dependency and changes nothing on this machine."""
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    places = (f"Dir::State={state}", f"Dir::State::status={state / 'status'}", f"Dir::Cache={state}")
    apt = ("apt-get", "--quiet", "--yes", *(f"--option={each}" for each in (*places, "Debug::NoLocking=true")))
    run(*apt, "update", "--error-on=any")
    run(*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES)
    return sorted((state / "archives").glob("*.deb"))


def unpack_system(packages, root):
    for folder in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / folder).mkdir(parents=True)
        (root / folder).symlink_to(f"usr/{folder}")
    unread = (f"--exclude=./usr/share/{each}" for each in ("man", "info", "locale"))
    tar = (
        "tar",
        "--extract",
        "--file=-",
        "--keep-directory-symlink",
        "--no-same-owner",
        *unread,
        f"--directory={root}",
    )
    for package in packages:
        run(*tar, stdin=run("dpkg-deb", "--fsys-tarfile", package))
    # What the packages' own scripts would have done, as far as it matters. Scanners read the list of packages.
    listed = (run("dpkg-deb", "--field", each) + b"Status: install ok installed\n" for each in packages)
    authorities = sorted((root / "usr/share/ca-certificates").rglob("*.crt"))
    written = {
        "var/lib/dpkg/status": b"\n".join(listed),
        "etc/ssl/certs/ca-certificates.crt": b"\n".join(each.read_bytes() for each in authorities),
        "etc/passwd": f"root:x:0:0::/root:/bin/false\nrabbet:x:{USER}:{USER}::/tmp:/bin/false\n".encode(),
        "etc/group": f"root:x:0:\nrabbet:x:{USER}:\n".encode(),
        "etc/nsswitch.conf": b"hosts: files dns\n",
        "usr/lib/python3/dist-packages/rabbet.pth": b"/opt/rabbet\n",
    }
    for name, content in written.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def python_of(root, script):
    """Writes a script that runs the image's Python on the image's libraries, so that wheels and bytecode suit it."""
    (loader,) = (root / "usr/lib").glob("*-linux-gnu/ld-linux*")
    argv = (loader, "--library-path", loader.parent, root / "usr/bin/python3", "-I", "-B")
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
    script.chmod(0o755)
    return script


def compile_layer(python, layer, folder):
    """On a read-only root, Python would otherwise compile every module at every start."""
    unchecked = "--invalidation-mode=unchecked-hash"
    run(python, "-m", "compileall", "-q", "-f", unchecked, "-x", "/tests/", "-s", layer, "-p", "/", folder)


def install_rabbet(python, wheel, target):
    pinned = ("--constraint", ROOT / "constraints.txt", "--only-binary=:all:")
    run(*PIP, "--python", python, "install", *pinned, "--no-compile", "--target", target, wheel)
    for script in (target / "bin").iterdir():
        if script.name in PROJECT["scripts"]:
            # pip's first lines name the Python of the build.
            script.write_text("#!/usr/bin/python3\nimport " + script.read_text().partition("\nimport ")[2])
        else:
            script.unlink()


def build_image(out, wheel):
    if not all(map(shutil.which, ("apt-get", "dpkg-deb"))):
        sys.exit("The image needs apt, as on Debian 12 or Ubuntu 24.04. Here, run: docker build -t rabbet .")
    path = out / f"rabbet-{PROJECT['version']}-image.tar"
    with tempfile.TemporaryDirectory(prefix="rabbet-image-") as scratch:
        system, application = Path(scratch, "system"), Path(scratch, "application")
        unpack_system(download_packages(Path(scratch, "apt")), system)
        python = python_of(system, Path(scratch, "python"))
        install_rabbet(python, wheel, application / "opt/rabbet")
        compile_layer(python, system, max((system / "usr/lib").glob("python3.*")))
        compile_layer(python, application, application / "opt/rabbet")
        architecture = run("dpkg", "--print-architecture").decode().strip()
        write_image(path, f"rabbet:{PROJECT['version']}", architecture, CONFIG, [system, application])
    return path


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    print(wheel := build_wheel(out), flush=True)
    print(build_chart(out), flush=True)
    print(build_image(out, wheel))


if __name__ == "__main__":
    main()
