"""Manifests with something broken at a random place."""

import copy

from hypothesis import strategies as st

from testkit.bad_manifests import BAD
from testkit.good_manifests import GOOD

_AWKWARD = ["", "Never", "0", "-1", "100%", "${X}", "a/b", "[key]", "userData", "In", "Gt", "9" * 70, "é\n", "@daily"]
TEXT = st.sampled_from(_AWKWARD) | st.text(max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def damaged(draw, originals):
    value = copy.deepcopy(draw(originals))
    for _ in range(draw(st.integers(0, 3))):
        holder, key = draw(st.sampled_from(list(_places(value))))
        action = draw(st.sampled_from(["replace", "replace", "remove", "add"]))
        if action == "remove" and holder is not value:
            del holder[key]
        else:
            holder[draw(TEXT) if action == "add" and isinstance(holder, dict) else key] = draw(JSON)
    return value


GOOD_MANIFESTS = st.sampled_from([case.manifest for case in GOOD])
_FULL = st.sampled_from([case.manifest for case in GOOD if case.id.startswith("full")])
MANIFESTS = _FULL | st.sampled_from([case.manifest for case in GOOD + BAD])
