import codecs
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.files import read
from rabbet.files.documents import read_documents, read_text
from rabbet.files.errors import InputError

CLEAN = """\
apiVersion: v1
kind: Pod
metadata:
  name: café
spec:
  containers:
    - name: first
    - name: second
      command: |
        one
        two
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
"""
BODIES = list(yaml.safe_load_all(CLEAN))


def bodies(reading):
    return [document.body for document in reading.documents]


def value_of(text, environment=None):
    return read_text(f"kind: X\n{text}", environment=environment).documents[0].body["v"]


def refusal(text):
    with pytest.raises(InputError) as caught:
        read_text(text, "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    "raw",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        f"---\n# nothing\n---\n{CLEAN}...\n---\n".encode(),
        CLEAN.replace("---\n", "---\n\ufeff").encode(),
        json.dumps({"kind": "List", "items": BODIES}, indent="\t").encode(),
        json.dumps(BODIES).encode(),
        "\n".join(map(json.dumps, BODIES)).encode(),
        "\n---\n".join(map(json.dumps, BODIES)).encode(),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": BODIES}).encode(),
    ],
    ids=lambda raw: repr(raw[:12]),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, raw):
    (tmp_path / "f").write_bytes(raw)
    assert bodies(read_documents([tmp_path / "f"])) == BODIES


@pytest.mark.parametrize(
    ("raw", "start"),
    [
        (CLEAN.encode() + b"# don\x92t\n", "f:16: byte 0x92 is not UTF-8"),
        (codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode("cp1252"), "f:4: byte 0xE9 is not UTF-8"),
        (CLEAN.encode("utf-16") + b"#", "f:16: byte 0x23 is not UTF-16"),
    ],
    ids=["one stray byte", "Windows code page", "cut short"],
)
def test_a_byte_that_is_not_text_is_refused_with_its_line_and_never_guessed_at(tmp_path, raw, start):
    (tmp_path / "f").write_bytes(raw)
    with pytest.raises(InputError, match=f"{start}.*save the file as UTF-8"):
        read_documents([tmp_path / "f"])


def test_unquoted_scalars_mean_what_they_mean_to_kubectl():
    written = "v: [n, Y, off, yEs, 1e3, 1:30, 2026-01-01, 0777, 08, 0x1F, 1_000, 1.0, 1.10, ~, !!str 1, =, 'no']"
    meant = [False, True, False, "yEs", 1000, "1:30", "2026-01-01", 511, 8, 31, 1000, 1, 1.1, None, "1", "=", "no"]
    assert json.dumps(value_of(written)) == json.dumps(meant)
    assert value_of("v: {on: a, 80: b}") == {"true": "a", "80": "b"}


def test_merge_keys_apply_in_the_order_that_kubectl_applies_them():
    anchors = "a: &a {p: 1, q: 2}\nb: &b {p: 3, r: 4}\n"
    assert value_of(anchors + "v: {<<: [*a, *b], q: 9}") == {"p": 1, "q": 9, "r": 4}
    assert value_of(anchors + "v: {p: 5, <<: *a}") == {"p": 1, "q": 2}


def test_variables_come_from_the_environment_and_cannot_change_the_structure():
    environment = {"N": "3", "ODD": "a: [b}\n"}
    written = 'v: {a: ${N}, b: "${N}", c: [${ODD}, x${UNSET}], d: ${UNSET:=7}}'
    assert value_of(written, environment) == {"a": 3, "b": "3", "c": ["a: [b}\n", "x${UNSET}"], "d": 7}
    assert value_of("v: [${N}, ${N:-1}]") == ["${N}", "${N:-1}"]
    reading = read_text('{"kind": "X", "v": "${ODD}"}', environment=environment)
    assert (reading.documents[0].body["v"], reading.notes) == ("a: [b}\n", ("took ODD from the environment",))


def test_every_field_has_a_line_and_a_missing_one_has_its_parents():
    pod, namespace = read_text(CLEAN, "f.yaml").documents
    assert pod.where(["spec", "containers", 1, "command"]) == "f.yaml:9"
    assert pod.line(["spec", "containers", 0, "resources", "limits"]) == 7
    assert namespace.message(["metadata", "name"], "wrong") == "f.yaml:15: Namespace shop: metadata.name: wrong"


def test_json_has_lines_too():
    text = '{"kind": "A"}\n{"kind": "PodList", "apiVersion": "v1",\n "items": [{"a": "\\ud83d\\ude00",\n"b": 1}]}'
    pod = read_text(text).documents[1]
    assert (pod.kind, pod.api_version, pod.line(["b"])) == ("Pod", "v1", 4)


@pytest.mark.parametrize(
    ("text", "start", "cause"),
    [
        ("kind: X\nspec:\n\ta: 1\n", "f.yaml:3:", "not tabs"),
        ("kind: X\nspec:\n  a: 1\n b: 2\n", "f.yaml:4:", "indentation"),
        ("kind: X\nspec:\n\u00a0\u00a0a: 1\n", "f.yaml:3:", "non-breaking"),
        ("kind: X\na: \u201cb\u201d\n", "f.yaml:2:", "curly quotes"),
        ("kind: X\na: {{ .Values.a }}\n", "f.yaml:2:", "Helm"),
        ("```yaml\nkind: X\n```\n", "f.yaml:1:", "Markdown"),
        ('// note\n{\n"kind": "X"}', "f.yaml:3:", "// comment on line 1"),
        ("kind: X\nkind: Y2\n", "f.yaml:2:", "already set on line 1; put a line with ---"),
        ('{"kind": "X",\n"a": {"b": 1,\n"b": 2}}', "f.yaml:3:", "already set on line 2"),
        ("kind: X\na: &a [*a]\n", "f.yaml:2:", "&a"),
        ("kind: X\n---\nreplicas: 3\n", "f.yaml:3:", "not a Kubernetes object"),
        ("just words", "f.yaml:1:", "not a Kubernetes object"),
        ("kind: X\na: " + "[" * 100_000, "f.yaml:2:", "100 levels"),
        ('{"a":' * 200 + "1" + "}" * 200, "f.yaml:1:", "100 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "f.yaml:101:", "100 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "f.yaml:", "aliases"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_refused_with_its_line_and_cause(text, start, cause):
    message = refusal(text)
    assert message.startswith(start)
    assert cause in message


def test_a_key_repeated_with_the_same_value_is_not_ambiguous():
    assert value_of("v: {a: 1, a: 1}") == {"a": 1}


def test_folders_are_read_whole_and_each_file_once(tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    for name, text in {"deep/b.yml": "kind: B", "a.json": '{"kind": "A"}', "values.yaml": "a: 1", "x.txt": "["}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"kind: C")))
    reading = read_documents([tmp_path, tmp_path / "a.json", "-"])
    assert [document.kind for document in reading.documents] == ["A", "B", "C"]
    assert reading.notes == (f"skipped {tmp_path}/values.yaml: it holds no Kubernetes object",)


def test_missing_binary_and_oversized_files_are_refused(tmp_path, monkeypatch):
    (tmp_path / "binary").write_bytes(b"PK\x03\x04a")
    (tmp_path / "one").write_text("#" * 60)
    (tmp_path / "two").write_text("#" * 60)
    monkeypatch.setattr(read, "MAX_BYTES", 100)
    for names, cause in [(["gone"], "No such file"), (["binary"], "not a YAML"), (["one", "two"], "two: the input")]:
        with pytest.raises(InputError, match=cause):
            read_documents([tmp_path / name for name in names])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"\n -:[]{},&*!|>'\"#?%a1", "kind: List", "items: ", "<<: ", "---\n", "${A}", "\\u"])))
def test_any_text_is_read_or_refused_and_never_crashes(pieces):
    try:
        documents = read_text("".join(pieces), "f", {"A": "1"}).documents
    except InputError as error:
        outcome = str(error)
    else:
        outcome = "".join(document.where() for document in documents) or "f:"
    assert outcome.startswith("f:")
