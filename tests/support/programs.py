"""Fetches, once and without installing it, a program that the machine lacks."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def from_conda_forge(package, version):
    """The directory of the package's programs."""
    from rattler import VirtualPackage, install, solve

    async def fetch(prefix):
        specs = [f"{package} {version}.*"]
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, prefix)

    return _cached(f"{package}-{version}", lambda prefix: asyncio.run(fetch(prefix))) / "bin"


def from_apt(*packages):
    """The directory of the programs of those packages that this release has."""

    def fetch(prefix):
        with tempfile.TemporaryDirectory() as scratch:
            apt = ["apt-get", "-qq", f"-oDir::State::lists={scratch}", f"-oDir::Cache={scratch}"]
            for action in (["update"], ["download", f"^({'|'.join(packages)})$"]):
                subprocess.run([*apt, *action], cwd=scratch, check=True)
            for archive in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg", "--extract", archive, prefix], check=True)

    return _cached(f"{packages[0]}-apt", fetch) / "usr/bin"


def _cached(name, fetch):
    # Root's copy goes where an unprivileged server can read it.
    prefix = user_cache_path("tarry", ensure_exists=True, use_site_for_root=True) / name
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            fetch(prefix)
            (prefix / "complete").touch()
    return prefix
