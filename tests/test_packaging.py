import re
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_package_the_chart_and_the_docs_name_one_version():
    chart = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())
    files = [ROOT / "Dockerfile", ROOT / "deploy/rabbet.yaml", *ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    tags = {
        (file.name, tag)
        for file in files
        for tag in re.findall(r"(?:IMAGE_REPOSITORY}?|/rabbet):(\d[\w.-]*\w)", file.read_text())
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
