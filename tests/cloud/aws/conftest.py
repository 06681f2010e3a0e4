import gc
from datetime import timedelta

import pytest

from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.provider import AwsProvider
from rabbet.sandbox.ec2.faults import Fault
from rabbet.sandbox.ec2.server import SimulatedAws
from tests.cloud.aws.fixtures import Clock, ready, settings


@pytest.fixture(scope="session")
def clock():
    return Clock()


@pytest.fixture(scope="session")
def simulation(clock):
    with SimulatedAws(clock=clock, rate_limits=False) as simulation:
        yield simulation


@pytest.fixture(scope="session")
def region_state(simulation, clock):
    """A provider's saved state for the untouched region. Restoring it saves each test the listing of prices."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in simulation.env().items():
            patch.setenv(name, value)
        simulation.control.reset()
        provider = AwsProvider(settings(), clock)
        provider.maintain()
        # Or every full collection would walk the service models again.
        gc.freeze()
        return provider.dump_state()


@pytest.fixture
def aws(simulation, region_state, monkeypatch):
    for name, value in simulation.env().items():
        monkeypatch.setenv(name, value)
    simulation.control.reset()
    return simulation


@pytest.fixture(scope="session")
def ec2(simulation):
    """An administrator's client."""
    return simulation.client("ec2")


@pytest.fixture
def fault(aws):
    return lambda kind, **fields: aws.control.inject(Fault(kind, **fields))


@pytest.fixture(scope="session")
def clients():
    return {}


@pytest.fixture
def new_provider(aws, region_state, clock, clients, monkeypatch):
    """Providers share botocore clients unless they ask for their own: building them is a third of a test's cost."""
    create = Session._create

    def shared(session, *key):
        return clients.get(key) or clients.setdefault(key, create(session, *key))

    def make(own_clients=False, **changes):
        monkeypatch.setattr(Session, "_create", create if own_clients else shared)
        never = dict.fromkeys(("offerings_interval", "prices_interval", "spot_prices_interval"), timedelta(days=9999))
        provider = AwsProvider(settings(**{"disable_dry_run": True, **never, **changes}), clock)
        provider.restore(region_state)
        return provider

    return make


@pytest.fixture
def provider(new_provider):
    provider = new_provider()
    assert ready(provider).is_true
    return provider
