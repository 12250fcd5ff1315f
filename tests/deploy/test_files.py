"""What can be judged without an engine. scripts/check-compose and check-chart run the files."""

import tomllib
from pathlib import Path

import pytest

from tarry.errors import TarryError
from tarry_ops.local.artifacts import KAFKA_VERSION
from tarry_ops.starter import create_project
from tests.support.postgres import MAJOR_VERSION

ROOT = Path(__file__).parents[2]


def test_the_deployment_has_the_versions_that_are_tested():
    compose = (ROOT / "docker-compose.yml").read_text()
    assert f"image: apache/kafka:{KAFKA_VERSION}\n" in compose
    assert f"image: postgres:{MAJOR_VERSION}\n" in compose
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert f"\nversion: {version}\n" in (ROOT / "deploy/helm/tarry/Chart.yaml").read_text()


def test_a_projects_compose_file_needs_nothing_from_the_repository(tmp_path):
    create_project(tmp_path, docker=True)
    compose = (tmp_path / "docker-compose.yml").read_text()
    for service in ("kafka", "postgres", "setup", "ingest", "delay", "worker", "console"):
        assert f"\n  {service}:\n" in compose
    for word in ("demo", "deploy/", "examples/", "shop", "grafana", "prometheus"):
        assert word not in compose.lower()


def test_an_existing_project_gets_only_the_docker_files_and_no_secret_in_its_image(tmp_path):
    settings = '[sources.shop]\nprovider = "standard"\nsecret_file = "keys/shop"\n'
    (tmp_path / "tarry.toml").write_text(settings)
    written = create_project(tmp_path, docker=True)
    assert {path.name for path in written} == {"Dockerfile", "docker-compose.yml", ".dockerignore"}
    assert (tmp_path / "tarry.toml").read_text() == settings
    assert {"**/.env", "keys/shop"} < set((tmp_path / ".dockerignore").read_text().split())


@pytest.mark.parametrize("name", ["Dockerfile", "docker-compose.yml", "compose.yaml"])
def test_a_users_docker_files_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(TarryError, match="exists already"):
        create_project(tmp_path, docker=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_worker_leaves_out_the_automations_that_it_is_told_to(make_project):
    project = make_project(
        """
        from tarry import automation

        @automation(source="shop")
        async def mine(event): ...

        @automation(source="shop")
        async def theirs(event): ...
        """
    )
    project.setup()
    [started] = project.start("worker", "--except", "theirs").logged("worker started")
    assert started["automations"] == ["mine"]
    unknown = project.run("worker", "--except", "typo", check=False)
    assert "There is no automation 'typo'" in unknown.stderr
