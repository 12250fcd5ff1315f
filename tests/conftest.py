import os
from contextlib import ExitStack

import pytest

from tests.support.postgres import Postgres
from tests.support.servers import Kafka, kafka_server, postgres_server, start_both


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Start one pair of servers before the workers, which inherit their addresses."""
    servers = ExitStack()
    config.add_cleanup(servers.close)
    os.environ.update(start_both(servers))


@pytest.fixture(scope="session")
def kafka():
    with kafka_server() as bootstrap:
        yield Kafka(bootstrap)


@pytest.fixture(scope="session")
def postgres():
    """`postgres.database()`, or `postgres()`, gives the URL of a new database."""
    with postgres_server() as admin_url:
        server = Postgres(admin_url)
        yield server
        server.drop_all()


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/store.db"
    else:
        server = request.getfixturevalue("postgres")
        url = server.database()
        yield url
        server.drop(url)
