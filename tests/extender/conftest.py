import pytest

from tests.extender.rig import Rig


@pytest.fixture
def rig():
    return Rig()
