"""Leadership: a replica may act when it leads, has loaded the saved state, and its informers are current."""

import threading
import time

import structlog

from provisioner.runtime.state_store import StateStore
from rabbet.kube.client import ApiError, Client, FencedError
from rabbet.kube.standby import Standby
from rabbet.program.settings import LeaderSettings
from rabbet.program.start import election_for
from rabbet.state.informers import InformersWithNodePools

log = structlog.get_logger()


class Leadership:
    """Combines leader election, standby and the catch-up at the start of each term."""

    def __init__(self, settings: LeaderSettings, client: Client, informers: InformersWithNodePools) -> None:
        self.standby = Standby(client, settings.takeover_delay)
        self.election = election_for(settings, client, self.standby, self._elected)
        self.client = client.fenced(lambda: self.election.is_leading)
        self.state_store = StateStore(self.client, settings.system_namespace)
        self._informers = informers
        self._term = 0
        self._prepared_term = 0
        self._lock = threading.Lock()

    @property
    def is_active(self) -> bool:
        return self.election.is_leading and self._prepared_term == self._term and self._informers.is_fresh

    def wait(self) -> None:
        if self.is_active:
            return
        with self._lock:
            while not self.is_active:
                self.election.wait_until_leading()
                if self._prepared_term == self._term or not self._prepare():
                    time.sleep(0.05)

    def require(self) -> None:
        """Raises FencedError unless this replica leads.

        Call it just before anything that cannot be undone and that the API server does not see.
        """
        if not self.election.is_leading:
            raise FencedError("no longer the leader")

    def _elected(self) -> None:
        self._term += 1

    def _prepare(self) -> bool:
        term = self._term
        try:
            self.state_store.load()
        except ApiError as error:
            log.warning("could not load the saved state", error=str(error))
            time.sleep(1)
            return False
        # A watch can lag unseen, and missing the last leader's NodeClaims would launch their nodes twice.
        self._informers.claims.relist()
        self._informers.nodes.relist()
        self._prepared_term = term
        return True
