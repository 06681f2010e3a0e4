import pytest

from tests.provisioner.rig import Rig


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr("provisioner.runtime.context.datetime", rig.clock())
    return rig
