"""The field reference, made from the models. `python -m scripts.make_fields_doc docs/reference/fields.md` writes it."""

import sys
from collections.abc import Iterator
from pathlib import Path

from rabbet.schema.fields import Between, Entries, IntOrString, Member, Model, OneOf, Shape, Text, members
from scripts.make_crds import KINDS

_INTRODUCTION = """\
<!-- Generated from the manifest models. To update: python -m scripts.make_fields_doc docs/reference/fields.md -->
# Fields

Every field of Rabbet's kinds. `kubectl explain nodepool.spec` shows the same text in a cluster.
A field exists in both `v1` and `v1beta1` unless its row names one. NodeClaim is served as `v1` only,
NodeOverlay and Commitment as `v1alpha1`, and CapacityBuffer as `v1beta1`.
[Admission](../concepts/admission.md) has the rules that span several fields.

| Type | Written as |
|---|---|
| duration | Whole hours, minutes and seconds: `720h`, `1h30m`, `0s`. There are no days |
| quantity | A whole number, or a string with an optional unit: `100`, `"1.5"`, `500m`, `400Gi` |
| label key | A name of up to 63 letters, digits, `-`, `_` and `.`, with an optional lower-case prefix and `/` |
| label value | Such a name, or empty |
"""
_NOUNS = {str: "string", int: "integer", bool: "boolean"}
_TEXT_NOUNS = ("duration", "label key", "label value", "timestamp")


def reference() -> str:
    lines = [_INTRODUCTION]
    for kind in KINDS:
        lines += [f"## {kind.name}", "", kind.description, ""]
        for part, model in (("spec", kind.spec), ("status", kind.status)):
            lines += [
                f"| Field under `{part}` | Type | Default | Meaning |",
                "|---|---|---|---|",
                *_rows(model, ""),
                "",
            ]
    return "\n".join(lines)


def _rows(model: type[Model], prefix: str) -> Iterator[str]:
    for member in members(model).values():
        shape, about, path = member.shape, member.about, prefix + member.key
        default = "required" if about.required else about.default
        yield f"| `{path}` | {_type(shape)} | {default} | {_meaning(member)} |"
        if shape.model:
            yield from _rows(shape.model, f"{path}.")
        elif shape.item and shape.item.model:
            yield from _rows(shape.item.model, f"{path}[].")


def _meaning(member: Member) -> str:
    about = member.about
    return about.description.replace("*", r"\*") + (f" `{about.only}` only." if about.only else "")


def _type(shape: Shape) -> str:
    if shape.item:
        entries = shape.marker(Entries)
        size = f" ({f'{entries.least} to' if entries.least else 'at most'} {entries.most})" if entries else ""
        return f"{'list' if shape.base is list else 'map'} of {_type(shape.item)}{size}"
    if one_of := shape.marker(OneOf):
        return ", ".join(f"`{choice}`" for choice in one_of.choices)
    if (between := shape.marker(Between)) and between.lowest >= 0:
        return f"integer, {between.lowest} " + (f"to {between.highest}" if between.highest < 2**31 - 1 else "or more")
    if shape.marker(IntOrString):
        return "quantity"
    if (text := shape.marker(Text)) and (noun := text.noun.removeprefix("a ")) in _TEXT_NOUNS:
        return noun
    return "object" if shape.model else _NOUNS[shape.base]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference())
