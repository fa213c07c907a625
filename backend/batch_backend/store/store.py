"""This module joins the parts of the store over one connection."""

from batch_backend.home import Home
from batch_backend.store.catalog import Catalog
from batch_backend.store.dag_jobs import DagJobs
from batch_backend.store.database import Database
from batch_backend.store.google_jobs import GoogleJobs
from batch_backend.store.history import History
from batch_backend.store.outbox import Outbox
from batch_backend.store.state import StateStore
from batch_backend.store.submissions import Submissions
from batch_backend.store.usage import UsageStore


class Store:
    """A `Store` is a home's open database, with one attribute for each group of tables.

    A method that writes must be called inside `database.transact`.
    """

    def __init__(self, home: Home) -> None:
        self.database = Database(home.database, home.ballast)
        self.state = StateStore(self.database)
        self.submissions = Submissions(self.database)
        self.google_jobs = GoogleJobs(self.database)
        self.history = History(self.database)
        self.catalog = Catalog(self.database)
        self.dag_jobs = DagJobs(self.database, self.submissions)
        self.usage = UsageStore(self.database)
        self.outbox = Outbox(self.database)
