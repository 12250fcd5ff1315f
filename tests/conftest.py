import os
from contextlib import ExitStack, contextmanager

import pytest

from tarry_ops.local import ports
from tests.support.postgres import Postgres
from tests.support.project import Project, Workspace
from tests.support.servers import Kafka, kafka_server, postgres_server, start_both

_LOG_TAIL = 8000
_open_workspaces = []
_SLOW_FIRST = (
    "faults",
    "local",
    "deploy",
    "console",
    "worker",
    "operations",
    "leanix",
    "migration",
)


def pytest_configure():
    """A port is unbound while its server starts, so each parallel worker has its own."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        first = 10_000 + 1_000 * (int(worker.removeprefix("gw")) % 5)
        ports.candidates = ports.shuffled(range(first, first + 1_000))


def pytest_collection_modifyitems(items):
    """So that no long file is left to run alone at the end."""
    ranks = {name: rank for rank, name in enumerate(_SLOW_FIRST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Show the services' logs beside a failure."""
    report = yield
    if report.failed:
        for workspace in _open_workspaces:
            for service in workspace.services:
                report.sections.append((service.log_path.name, service.output[-_LOG_TAIL:]))
    return report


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


@contextmanager
def _opened(workspace):
    _open_workspaces.append(workspace)
    try:
        yield workspace
    finally:
        _open_workspaces.remove(workspace)
        workspace.close()


@pytest.fixture
def workspace(tmp_path_factory):
    """An empty directory to run commands in."""
    with _opened(Workspace(tmp_path_factory.mktemp("workspace"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def module_workspace(tmp_path_factory):
    with _opened(Workspace(tmp_path_factory.mktemp("workspace"))) as opened:
        yield opened


def _project_factory(request, tmp_path_factory):
    def make(automations="", toml="", *, store="postgresql", bootstrap=None):
        """`store` is "postgresql", "sqlite" or a URL. `bootstrap` names a broker of your own."""
        directory = tmp_path_factory.mktemp("project")
        if store == "sqlite":
            store = f"sqlite:///{directory}/store.db"
        elif store == "postgresql":
            server = request.getfixturevalue("postgres")
            store = server.database()
            cleanup.callback(server.drop, store)
        broker = bootstrap or request.getfixturevalue("kafka").bootstrap
        project = Project(directory, broker, store, automations, toml)
        if bootstrap is None:
            cleanup.callback(project.delete_topics)
        return cleanup.enter_context(_opened(project))

    with ExitStack() as cleanup:
        yield make


@pytest.fixture
def make_project(request, tmp_path_factory):
    """Makes projects that last for one test."""
    yield from _project_factory(request, tmp_path_factory)


@pytest.fixture(scope="module")
def make_module_project(request, tmp_path_factory):
    """Makes projects that a module's tests share."""
    yield from _project_factory(request, tmp_path_factory)


@pytest.fixture
def project(make_project):
    """A project on PostgreSQL, with no automations yet and nothing set up."""
    return make_project()
