"""PostgreSQL for tests: a handle on any server, and a local server that needs no installation."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg
from sqlalchemy import make_url

from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.programs import from_conda_forge
from tests.support.waiting import wait_until

MAJOR_VERSION = 17
SETTINGS = {"max_connections": 400}


class Postgres:
    """Makes databases on the server at `admin_url`."""

    def __init__(self, admin_url):
        self.admin_url = admin_url
        self._urls = set()

    def database(self):
        """The postgresql:// URL of a new, empty database."""
        name = f"tarry_test_{uuid.uuid4().hex[:12]}"
        self._execute(f"CREATE DATABASE {name}")
        url = make_url(self.admin_url).set(database=name).render_as_string(hide_password=False)
        self._urls.add(url)
        return url

    __call__ = database

    def drop(self, url):
        self._execute(f"DROP DATABASE IF EXISTS {make_url(url).database} WITH (FORCE)")
        self._urls.discard(url)

    def drop_all(self):
        for url in list(self._urls):
            self.drop(url)

    def answers(self):
        with suppress(psycopg.OperationalError):
            self._execute("SELECT 1")
            return True
        return False

    def _execute(self, statement):
        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            connection.execute(statement)


class LocalPostgres(Postgres):
    """A server of its own on loopback. `start` also restarts it, with its data and port."""

    def __init__(self, settings=None, binaries=None):
        self._port = free_port()
        self._password = uuid.uuid4().hex
        super().__init__(f"postgresql://tarry:{self._password}@{LOOPBACK}:{self._port}/postgres")
        self._settings = {**SETTINGS, **(settings or {})}
        self._binaries = (
            binaries or installed_binaries() or from_conda_forge("postgresql", MAJOR_VERSION)
        )
        # Not under pytest's temporary directory, which only its owner may enter.
        self.directory = Path(tempfile.mkdtemp(prefix="tarry-postgres-"))
        self.log = self.directory / "postgres.log"
        self.child = None
        self._options = {"cwd": self.directory}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory)

    def start(self):
        if not (self.directory / "data").exists():
            self._initialise()
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self._port,
            "unix_socket_directories": "",
            **self._settings,
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        command = [self._binaries / "postgres", "-D", "data", *flags]
        self.child = Child.logging_to(self.log, command, **self._options)
        wait_until(lambda: self.answers() or not self.child.running, 60, "PostgreSQL")
        assert self.child.running, self.log.read_text()

    def stop(self):
        """Disconnect every client and shut down in good order."""
        self.child.stop(using=signal.SIGINT)

    def kill(self):
        """End every server process at once; the next start recovers as after a crash."""
        self.child.stop(using=signal.SIGQUIT)

    def _initialise(self):
        (self.directory / "password").write_text(self._password)
        flags = ["--username=tarry", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        command = [self._binaries / "initdb", *flags, "--encoding=UTF8", "--no-locale", "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._options)


def installed_binaries():
    """The directory of a server on PATH, or where Debian keeps it."""
    on_path = shutil.which("postgres")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"), reverse=True)
    return next((Path(path).resolve().parent for path in [on_path, *debian] if path), None)
