from hypothesis import given
from hypothesis import strategies as st

from rabbet.api.requirements import Expression, Requirement, Requirements
from tests.builders import requirements

VALUES = ["a", "b", "", *map(str, range(5))]
EVERY_LABEL = [None, "c", "03", *VALUES, *map(str, range(5, 12))]
values = st.lists(st.sampled_from(VALUES), max_size=4).map(tuple)
expressions = st.one_of(
    st.builds(Expression, st.just("k"), st.sampled_from(["In", "NotIn"]), values),
    st.builds(Expression, st.just("k"), st.sampled_from(["Exists", "DoesNotExist"])),
    st.builds(
        Expression, st.just("k"), st.sampled_from(["Gt", "Lt", "Gte", "Lte"]), st.tuples(st.sampled_from("01234"))
    ),
)
several = st.lists(expressions, min_size=1, max_size=4)


def by_the_book(expression, value):
    operator, given = expression.operator, expression.values
    if operator in ("In", "NotIn"):
        return (value in given) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if value is None or not value.isdigit():
        return False
    n, bound = int(value), int(given[0])
    return {"Gt": n > bound, "Lt": n < bound, "Gte": n >= bound, "Lte": n <= bound}[operator]


def allowed(combined):
    return [value for value in EVERY_LABEL if combined.get("k").allows(value)]


@given(several)
def test_an_intersection_allows_what_every_part_allows(parts):
    assert allowed(Requirements.parse(parts)) == [v for v in EVERY_LABEL if all(by_the_book(p, v) for p in parts)]


@given(several)
def test_the_order_of_requirements_does_not_matter(parts):
    assert Requirements.parse(parts) == Requirements.parse(reversed(parts))


@given(several)
def test_requirements_survive_being_written(parts):
    combined = Requirements.parse(parts)
    assert allowed(Requirements.parse(combined.to_expressions())) == allowed(combined)


@given(several)
def test_the_example_is_allowed(parts):
    requirement = Requirements.parse(parts).get("k")
    if (example := requirement.example()) is not None:
        assert requirement.allows(example)
    else:
        assert not any(requirement.allows(value) for value in VALUES)


def test_contradictions_are_seen():
    assert requirements(("k", "Gt", "4"), ("k", "Lt", "5")).is_impossible
    assert requirements(("k", "Exists"), ("k", "DoesNotExist")).is_impossible
    assert not requirements(("k", "NotIn", "a"), ("k", "DoesNotExist")).is_impossible


def test_the_larger_min_values_wins():
    wide, narrow = Expression("k", "Exists", min_values=3), Expression("k", "In", ("a", "b", "c"), 2)
    assert Requirements.parse([wide, narrow]).get("k") == Requirement("k", frozenset("abc"), min_values=3)
