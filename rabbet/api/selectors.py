"""Label selectors and node selector terms, turned from their wire form into requirements."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from rabbet.api.requirements import ANYTHING, Expression, RequirementError, Requirements

_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")


class WireLabelSelector(Struct, rename="camel", omit_defaults=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Expression, ...] | None = None


class WireNodeTerm(Struct, rename="camel", omit_defaults=True):
    match_expressions: tuple[Expression, ...] | None = None
    match_fields: tuple[Expression, ...] | None = None


class WireNodeSelector(Struct, rename="camel", omit_defaults=True):
    node_selector_terms: tuple[WireNodeTerm, ...] | None = None


class NodeTerm(Struct, frozen=True, cache_hash=True):
    """One way for a node to qualify. `fields` holds requirements on `metadata.name`."""

    labels: Requirements = ANYTHING
    fields: Requirements = ANYTHING

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.labels.matches(labels) and (not self.fields or self.fields.matches({"metadata.name": name}))


ANY_NODE = (NodeTerm(),)


def is_label_value(text: str) -> bool:
    return _LABEL_VALUE.fullmatch(text) is not None


def label_selector(wire: WireLabelSelector | None) -> Requirements | None:
    """Parses a label selector. An absent one gives None, which selects nothing; an empty one selects everything."""
    if wire is None:
        return None
    return Requirements.of_labels(wire.match_labels or {}) & Requirements.parse(wire.match_expressions or ())


def node_terms(wire: Iterable[WireNodeTerm]) -> tuple[NodeTerm, ...]:
    """The terms that can match. For the scheduler an empty or malformed term matches no node."""
    terms = []
    for term in wire:
        # The API server lets some of these through, and one that became a custom label would get its NodeClaim refused.
        if not all(is_label_value(value) for each in term.match_expressions or () for value in each.values):
            continue
        try:
            labels, fields = (
                Requirements.parse(term.match_expressions or ()),
                Requirements.parse(term.match_fields or ()),
            )
        except RequirementError:
            continue
        if labels or fields:
            terms.append(NodeTerm(labels, fields))
    return tuple(terms)
