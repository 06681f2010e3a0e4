"""What users install, outside the checkout.

No container engine is needed: the Dockerfile's build steps run in an empty folder, which stands for the image's root.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from testkit.driver import processes_in, until

PROJECT = Path(__file__).parents[2]
DOCKERFILE = (PROJECT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The environment that the build stage leaves for the final one."""
    root = tmp_path_factory.mktemp("image")
    source = root / "src"
    source.mkdir()
    build_stage = DOCKERFILE.split("\nFROM ")[1]
    for instruction, text in re.findall(r"^(COPY|RUN) (.*)", build_stage, re.MULTILINE):
        words = shlex.split(text.replace("/opt/", f"{root}/opt/"))
        if instruction == "RUN":
            assert words[0] == "python"
            # Compiling every dependency would triple the time, and proves nothing.
            env = os.environ | {"PIP_COMPILE": "false"}
            subprocess.run([sys.executable, *words[1:]], cwd=source, env=env, check=True, timeout=900)
            continue
        for name in words[:-1]:
            copy = shutil.copytree if (PROJECT / name).is_dir() else shutil.copy
            copy(PROJECT / name, source / words[-1])
    shutil.rmtree(source)
    return root / "opt" / "rabbet"


@pytest.fixture
def demo(image, tmp_path):
    """Starts the installed `rabbet demo`, lending it the sandbox extra's packages rather than installing them again."""
    lent = next(image.glob("lib/*/site-packages")) / "lent.pth"
    lent.write_text(sysconfig.get_path("purelib"))
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "FORCE_COLOR")}
    env |= {"TMPDIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([image / "bin" / "rabbet", "demo"], cwd=image, env=env, **pipes) as process:
        yield process
        process.kill()
    lent.unlink()


def run(image, command, *arguments):
    return subprocess.run(
        [command, *arguments], cwd=image, env={"PATH": str(image / "bin")}, capture_output=True, text=True
    )


def test_the_images_entry_points_load_without_the_sandbox_extra(image):
    (default_command,) = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])

    for command in {default_command, "rabbet-provisioner", "rabbet-webhook", "rabbet-extender", "kubectl-rabbet"}:
        done = run(image, command, "--version")
        assert (done.returncode, done.stderr) == (0, ""), command
    refused = run(image, "rabbet", "demo")
    assert refused.returncode == 2
    assert 'pipx install --force ".[sandbox]"' in refused.stderr


def test_the_wheel_has_the_typed_packages_and_no_test_code(image):
    (record,) = image.glob("lib/*/site-packages/rabbet-*.dist-info/RECORD")
    paths = {line.partition(",")[0] for line in record.read_text().splitlines()}
    packages = {path.partition("/")[0] for path in paths if path.endswith(".py")}

    assert packages == {"rabbet", "webhook", "extender", "provisioner", "certs"}
    assert {f"{package}/py.typed" for package in packages} <= paths


def test_the_wheel_carries_all_of_deploy_and_examples(image):
    def files(root):
        walked = (entry for folder in ("deploy", "examples") for entry in os.walk(root / folder, followlinks=True))
        return {Path(folder, name).relative_to(root) for folder, _, names in walked for name in names}

    assert files(next(image.glob("lib/*/site-packages/rabbet/bundled"))) == files(PROJECT), (
        "see force-include in pyproject.toml"
    )


def test_the_installed_demo_tells_the_whole_story_in_plain_lines_and_cleans_up(demo, tmp_path):
    told, errors = demo.communicate(timeout=600)

    assert demo.returncode == 0, told + errors
    story = [
        *("20 pods pending", r"Plan: \d+ x t3.* \$0\.\d+ an hour", "Launched i-", "joined", "by Rabbet's binder"),
        *("All 20 pods are running", "--replicas=0", "Terminated i-", "bound 20 of the 20 pods itself"),
    ]
    assert re.search(r"[\s\S]*".join(story), told), told
    assert "\x1b" not in told
    assert processes_in(tmp_path) == []
    assert list(tmp_path.glob("rabbet-sandbox-*")) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_demo_leaves_no_process_and_no_folder(demo, tmp_path, number):
    until(lambda: len(processes_in(tmp_path)) >= 3, "the sandbox to begin starting", timeout=600)

    demo.send_signal(number)

    _, errors = demo.communicate(timeout=120)
    assert demo.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in errors
    assert processes_in(tmp_path) == []
    assert list(tmp_path.glob("rabbet-sandbox-*")) == []
