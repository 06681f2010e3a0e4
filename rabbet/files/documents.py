"""Reads the Kubernetes objects of `-f` from files, folders or stdin, with their line numbers."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from rabbet.files.envsubst import Variables
from rabbet.files.errors import FieldPath, InputError, dotted
from rabbet.files.read import SourceText, read_sources
from rabbet.files.yaml_loader import MAX_DEPTH, Tree, parse_yaml
from rabbet.schema.parse import json_number

_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class _Source:
    """A parsed file. JSON is parsed without line numbers, for speed, until a message needs one."""

    def __init__(self, source: SourceText, variables: Variables) -> None:
        self.name, self._text = source.name, source.text
        self._json_starts: list[int] = []
        roots = self._parse_json(variables)
        if roots is None:
            self._tree = parse_yaml(self.name, self._text, variables)
            roots = self._tree.roots
        self.roots: list[Any] = roots

    def _parse_json(self, variables: Variables) -> list[Any] | None:
        """Parses JSON. None leaves the text to the YAML parser, which is more lenient and has better errors."""
        at = _skip_space(self._text, 0)
        if not self._text.startswith(("{", "["), at):
            return None
        text, roots = variables.fill_json(self._text), []
        decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_number, parse_constant=_number)
        try:
            while at < len(text):
                self._json_starts.append(at)
                root, end = decoder.raw_decode(text, at)
                roots.append(root)
                at = _skip_space(text, end)
            if _is_too_deep(roots):
                return None
            if _SURROGATE.search(text):
                json.dumps(roots, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            return None
        self._text = text
        return roots

    @cached_property
    def _tree(self) -> Tree:
        ends = [*self._json_starts[1:], len(self._text)]
        joined = ",".join(self._text[start:end] for start, end in zip([0, *ends], ends, strict=False))
        try:
            tree = parse_yaml(self.name, _SURROGATE.sub(r"\\u00", f"[{joined}]"), Variables())
        except InputError:
            return Tree([], {})
        return Tree(tree.roots[0], tree.lines)

    def line(self, path: FieldPath) -> int:
        return self._tree.line(path)


class Document(Struct, frozen=True):
    body: Mapping[str, Any]
    """JSON values only. Aliases share their parts, so copy before changing anything."""
    source: _Source
    position: tuple[str | int, ...]

    @property
    def file(self) -> str:
        return self.source.name

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def api_version(self) -> str:
        return str(self.body.get("apiVersion") or "")

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self._metadata("name") or self._metadata("generateName")

    @property
    def namespace(self) -> str:
        return self._metadata("namespace")

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}".strip()

    def line(self, path: FieldPath = ()) -> int:
        """The line of the field, or of the nearest one around it that is written."""
        return self.source.line((*self.position, *path))

    def where(self, path: FieldPath = ()) -> str:
        return f"{self.file}:{self.line(path)}"

    def message(self, path: FieldPath, problem: str) -> str:
        """A message with its location, as in `web.yaml:12: Deployment web: spec.replicas: ...`."""
        return ": ".join(filter(None, (self.where(path), self.title, dotted(path), problem)))

    def error(self, path: FieldPath, problem: str) -> InputError:
        return InputError(self.message(path, problem))

    def _metadata(self, key: str) -> str:
        metadata = self.body.get("metadata")
        value = metadata.get(key) if isinstance(metadata, dict) else None
        return value if isinstance(value, str) else ""


class Documents(Struct, frozen=True):
    documents: tuple[Document, ...]
    notes: tuple[str, ...] = ()
    """For stderr: files skipped, and variables filled in."""


def read_documents(paths: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Documents:
    """Reads each file, folder or `-`. Lists are flattened and empty documents dropped. Raises InputError.

    `${NAME}` takes its value from `environment`. One that is not set there stays as written.
    """
    return _read(read_sources(paths), environment)


def read_text(text: str, name: str = "input", environment: Mapping[str, str] | None = None) -> Documents:
    return _read([SourceText(name, text)], environment)


def _read(texts: Sequence[SourceText], environment: Mapping[str, str] | None) -> Documents:
    variables = Variables(environment)
    documents: list[Document] = []
    notes = []
    for text in texts:
        source = _Source(text, variables)
        if text.is_from_folder and not any(map(_looks_like_object, source.roots)):
            notes += [f"skipped {text.name}: it holds no Kubernetes object"] if any(source.roots) else []
            continue
        for index, root in enumerate(source.roots):
            documents += _objects(source, (index,), root, {})
    if variables.filled:
        notes.append(f"took {', '.join(sorted(variables.filled))} from the environment")
    return Documents(tuple(documents), tuple(notes))


def _objects(
    source: _Source, position: tuple[str | int, ...], value: Any, implied: Mapping[str, Any]
) -> Iterator[Document]:
    if value is None or value == {}:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(source, (*position, index), item, implied)
        return
    body = value if not implied or not isinstance(value, dict) else {**implied, **value}
    kind = body.get("kind") if isinstance(body, dict) else None
    if not (kind and isinstance(kind, str)):
        where = f"{source.name}:{source.line(position)}"
        raise InputError(f"{where}: this is not a Kubernetes object; it needs `apiVersion:` and `kind:` at its top")
    if kind.endswith("List") and "items" in body:
        # In the API server's own lists, such as a PodList, the items do not repeat their kind.
        implied = {"apiVersion": body.get("apiVersion"), "kind": kind.removesuffix("List")} if kind != "List" else {}
        yield from _objects(source, (*position, "items"), body["items"], implied)
    else:
        yield Document(body, source, position)


def _looks_like_object(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) and not {"kind", "metadata", "spec"}.isdisjoint(item) for item in items)


def _skip_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _number(text: str) -> int | float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("not a JSON number")
    return json_number(number)


def _is_too_deep(level: list[Any]) -> bool:
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
