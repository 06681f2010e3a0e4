import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from rabbet.cli.commands.convert import to_yaml
from rabbet.cli.main import app
from rabbet.files.documents import read_text

EXAMPLES = Path(__file__).parents[3] / "examples"
POOL = """\
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - key: karpenter.sh/capacity-type
          operator: In
          values: [spot]
"""
WRONG = POOL.replace("[spot]", "[xspot]") + "  limit: {cpu: 1}\n"


def rabbet(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), stdin)


def test_each_error_has_its_file_and_line(tmp_path):
    (tmp_path / "pool.yaml").write_text(WRONG)
    result = rabbet("validate", "-f", tmp_path)
    first, second, summary = result.stdout.splitlines()
    assert first.startswith(f"{tmp_path}/pool.yaml:11: error: NodePool default: spec.template.spec.requirements[0]")
    assert second.endswith(":12: error: NodePool default: spec.limit: is not a known field; did you mean `limits`?")
    assert (summary, result.exit_code) == ("1 object checked: 2 errors, 0 warnings", 1)


def test_json_output():
    result = json.loads(rabbet("validate", "-f", "-", "-o", "json", stdin=WRONG).stdout)
    assert (result["valid"], result["checked"], result["warnings"]) == (False, 1, [])
    assert {key: result["errors"][0][key] for key in ("file", "line", "field")} == {
        "file": "stdin",
        "line": 12,
        "field": "spec.limit",
    }


def test_warnings_fail_only_when_strict():
    assert rabbet("validate", "-f", EXAMPLES).exit_code == 0
    assert rabbet("validate", "--strict", "-f", EXAMPLES / "first-cluster.yaml").exit_code == 1
    assert rabbet("validate", "--strict", "-f", "-", stdin=POOL).exit_code == 0


@pytest.mark.parametrize("command", ["validate", "convert"])
@pytest.mark.parametrize(("path", "stdin"), [("no-such.yaml", ""), ("-", "a: [b"), ("-", "")])
def test_unreadable_input_is_one_line_and_status_2(command, path, stdin):
    result = rabbet(command, "-f", path, stdin=stdin)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_convert_prints_manifests_on_stdout_and_notes_on_stderr():
    result = rabbet("convert", "-f", EXAMPLES / "first-cluster.yaml")
    assert "v1beta1" not in result.stdout
    assert 'role: "${NODE_ROLE}"' in result.stdout
    assert ": note: NodePool default: spec.disruption.expireAfter" in result.stderr
    assert rabbet("validate", "-f", "-", stdin=result.stdout).exit_code == 0


def test_convert_prints_nothing_for_an_invalid_manifest():
    result = rabbet("convert", "-f", "-", stdin=WRONG)
    assert (result.exit_code, result.stdout) == (1, "")


@given(
    st.text() | st.sampled_from(["y", "N", "on", "1e3", "0o7", "1_0", "012", "~", "a \n b\t\n\n", "a\r\nb", "=", "<<"])
)
def test_any_text_is_written_so_that_it_reads_back_the_same(text):
    manifest = {"kind": "A", "value": text, "map": {text: 1}}
    assert read_text(to_yaml([manifest])).documents[0].body == manifest
