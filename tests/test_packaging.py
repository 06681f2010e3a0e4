import gzip
import hashlib
import io
import json
import os
import re
import tarfile
import tomllib
from pathlib import Path

import yaml

from scripts import make_dist
from scripts.oci_archive import write_image

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_package_the_chart_and_the_docs_name_one_version():
    chart = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())
    files = [ROOT / "Dockerfile", ROOT / "deploy/rabbet.yaml", *ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    tags = {
        (file.name, tag)
        for file in files
        for tag in re.findall(r"(?:IMAGE_REPOSITORY}?|/rabbet):(\d[\w.-]*\w)", file.read_text())
        + re.findall(r"dist/rabbet-([\d.]+)-", file.read_text())
    }

    version = PYPROJECT["project"]["version"]
    assert (chart["version"], chart["appVersion"]) == (version, version)
    assert tags == {(name, version) for name in ("Dockerfile", "rabbet.yaml", "install.md")}


def test_the_wheel_is_built_from_typed_packages_and_not_from_test_code():
    packages = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]

    assert [name for name in packages if not (ROOT / name / "py.typed").exists()] == []
    assert {"tests", "testkit", "benchmarks", "scripts"}.isdisjoint(packages)


def test_benchmarks_and_the_testkit_import_nothing_from_the_tests():
    modules = [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("testkit/**/*.py")]

    assert modules
    assert [each.name for each in modules if re.search(r"(?m)^\s*(from|import) tests\b", each.read_text())] == []


def test_an_image_is_addressed_by_its_digests_and_keeps_nothing_of_who_built_it(tmp_path):
    (tmp_path / "root/tmp").mkdir(parents=True, mode=0o700)
    (program := tmp_path / "root/program").write_text("text")
    program.chmod(0o4700)
    write_image(tmp_path / "first.tar", "rabbet:1", "amd64", make_dist.CONFIG, [tmp_path / "root"])
    os.utime(program, (1, 1))
    write_image(tmp_path / "second.tar", "rabbet:1", "amd64", make_dist.CONFIG, [tmp_path / "root"])
    assert (tmp_path / "first.tar").read_bytes() == (tmp_path / "second.tar").read_bytes()

    with tarfile.open(tmp_path / "first.tar") as archive:

        def blob(descriptor):
            content = archive.extractfile(f"blobs/{descriptor['digest'].replace(':', '/')}").read()
            assert (f"sha256:{hashlib.sha256(content).hexdigest()}", len(content)) == (
                descriptor["digest"],
                descriptor["size"],
            )
            return content

        manifest = json.loads(blob(json.load(archive.extractfile("index.json"))["manifests"][0]))
        config, layer = json.loads(blob(manifest["config"])), gzip.decompress(blob(manifest["layers"][0]))
    assert config["rootfs"]["diff_ids"] == [f"sha256:{hashlib.sha256(layer).hexdigest()}"]
    with tarfile.open(fileobj=io.BytesIO(layer)) as files:
        assert {each.name: (each.uid, each.mode) for each in files} == {"program": (0, 0o755), "tmp": (0, 0o1777)}
    context = yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text())["podSecurityContext"]
    assert config["config"]["User"] == f"{context['runAsUser']}:{context['runAsGroup']}"
