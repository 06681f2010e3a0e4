import pytest
from typer.testing import CliRunner

from rabbet.cli.main import app
from rabbet.sandbox.binaries import CONTROL_PLANE
from testkit.driver import processes_in


def rabbet(*arguments):
    return CliRunner().invoke(app, ["sandbox", *map(str, arguments)])


@pytest.fixture
def broken_binaries(tmp_path):
    """etcd stays up, and the API server exits at once."""
    folder = tmp_path / "binaries"
    folder.mkdir()
    for name in CONTROL_PLANE.programs:
        script = "echo 'unknown flag'; exit 1" if name == "kube-apiserver" else "exec sleep 120"
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "LOG_LEVEL"], "write NAME=VALUE"),
        (["--set", "planner.LOG_LEVEL=debug"], "write NAME=VALUE"),
        (["--set", "webhook.LOG_LEVL=debug"], "did you mean LOG_LEVEL?"),
        (["--set", "BIND_ADDRESS=127.0.0.2"], "the sandbox chooses this itself"),
        (["--programs", "binder"], "there is no program 'binder'"),
        (["--boot-seconds", "inf"], "--boot-seconds must be"),
        (["--bin-dir", "/nonexistent"], "has no executable etcd, kube-apiserver"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_made(tmp_path, arguments, message):
    result = rabbet("up", "--dir", tmp_path / "sandbox", *arguments)

    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "sandbox").exists()


@pytest.mark.parametrize("arguments", [["down"], ["kill", "webhook"], ["start", "webhook"]])
def test_a_folder_without_a_sandbox_gets_the_command_that_starts_one(tmp_path, arguments):
    result = rabbet(*arguments, "--dir", tmp_path)

    assert result.exit_code == 2
    assert f"rabbet sandbox up --dir {tmp_path}" in result.stderr


def test_the_users_own_files_are_never_overwritten(tmp_path, broken_binaries):
    (tmp_path / "kubeconfig").write_text("production")

    result = rabbet("up", "--dir", tmp_path, "--bin-dir", broken_binaries)

    assert result.exit_code == 2
    assert "would be overwritten" in result.stderr
    assert (tmp_path / "kubeconfig").read_text() == "production"


def test_a_failed_start_shows_the_log_and_leaves_no_process(tmp_path, broken_binaries):
    root = tmp_path / "sandbox"

    result = rabbet("up", "--dir", root, "--bin-dir", broken_binaries)

    assert result.exit_code == 2
    assert "kube-apiserver has exited" in result.stderr
    assert "unknown flag" in result.stderr
    assert (root / "logs" / "etcd.log").exists()
    assert processes_in(root) == []
