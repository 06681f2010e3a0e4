import weakref

from rabbet.planner.offerings.catalog import catalog_of
from tests.builders import M5


def test_pools_share_a_catalog_and_it_is_let_go_once_none_has_its_types():
    old, new = (*M5,), (*M5,)
    kept = weakref.ref(catalog_of("first", old))
    assert catalog_of("second", old) is kept()
    assert catalog_of("first", new) is not kept()
    assert kept() is not None
    catalog_of("second", new)
    assert kept() is None
