"""Fetches a program that the machine lacks."""

import asyncio

from filelock import FileLock
from platformdirs import user_cache_path


def fetched(package, version):
    """The bin directory of conda-forge's build, fetched once.

    Root's copy goes where an unprivileged server can read it.
    """
    from rattler import VirtualPackage, install, solve

    async def fetch():
        specs = [f"{package} {version}.*"]
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, prefix)

    cache = user_cache_path("tarry", ensure_exists=True, use_site_for_root=True)
    prefix = cache / f"{package}-{version}"
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "complete").exists():
            asyncio.run(fetch())
            (prefix / "complete").touch()
    return prefix / "bin"
