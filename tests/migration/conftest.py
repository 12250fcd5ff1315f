import pytest

from tests.migration.carrier import serving


@pytest.fixture(scope="module")
def carrier():
    with serving() as server:
        yield server


@pytest.fixture
def config(tmp_path):
    """The settings file of a project that needs no servers."""
    path = tmp_path / "tarry.toml"
    path.write_text(
        '[sources.shop]\nprovider = "standard"\nsecret_env = "UNUSED"\nentity = "data.order_id"\n'
        'window = "10s"\n'
    )
    return path


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
