"""Apache Kafka's jars, fetched from Maven Central once into the user's cache."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track

from tarry.errors import TarryError

KAFKA_VERSION = "4.4.0"

# Without the "!", jgo lets Log4j's POM choose versions for everything, kafka-clients included.
_COORDINATES = [
    f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}!",
    f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}!",
    "org.apache.logging.log4j:log4j-core:2.25.5!",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5!",
]


def kafka_home() -> Path:
    return user_cache_path("tarry") / f"kafka-{KAFKA_VERSION}"


def kafka_jars() -> list[Path]:
    """The class path of the broker and its tools. The first caller downloads; others wait."""
    libs = kafka_home() / "libs"
    if not libs.exists():
        libs.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(libs.with_suffix(".lock")):
            if not libs.exists():
                _install(libs)
    return sorted(libs.glob("*.jar"))


def _install(libs: Path) -> None:
    # jgo writes downloads in place and trusts whatever it finds, so it gets a repository that an
    # interrupted run cannot leave behind, and `libs` appears only when it is complete.
    with tempfile.TemporaryDirectory(dir=libs.parent) as scratch:
        staged = Path(scratch, "libs")
        staged.mkdir()
        try:
            jars = _download(Path(scratch, "repository"))
        except (OSError, RuntimeError) as error:
            raise TarryError(
                f"Could not download Apache Kafka {KAFKA_VERSION} from Maven Central: {error}. "
                "Check the connection, or set [kafka] bootstrap to a broker you already run."
            ) from error
        for jar in jars:
            shutil.move(jar, staged)
        staged.rename(libs)


def _download(repository: Path) -> list[Path]:
    from jgo.maven import Artifact, MavenContext

    console = Console(stderr=True)
    console.print(f"Fetching Apache Kafka {KAFKA_VERSION} into {kafka_home()} (first run only)")
    maven = MavenContext(repo_cache=repository, timeout=60)
    # Kafka Connect would double the number of downloads, for one tool that Tarry has no use for.
    connect = maven.project("org.apache.kafka", "connect-runtime")
    with console.status("Resolving"):
        wanted, needed = maven.resolver.resolve(
            [maven.create_dependency(name, [connect]) for name in _COORDINATES]
        )
    artifacts = [
        dependency.artifact
        for dependency in wanted + needed
        if dependency.scope in (None, "compile", "runtime")
    ]
    with ThreadPoolExecutor(8) as pool:
        jars = pool.map(Artifact.resolve, artifacts)
        return list(track(jars, "Downloading", len(artifacts), console=console, transient=True))
