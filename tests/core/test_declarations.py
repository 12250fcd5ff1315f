"""Mistakes in a user's modules stop start-up, with the remedy."""

import sys
import uuid

import pytest

from tarry import automation
from tarry.config import load_settings
from tarry.errors import ConfigError
from tarry.modules import load_user_code

SHIP = "from tarry import automation\n@automation(source='shop')\ndef ship(event): ...\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grace": 10}, "grace: 10 is not a duration"),
        ({"rate": "fast"}, "rate: 'fast' is not a rate"),
        ({"attempts": 0}, "attempts: 0 is not a whole number"),
        ({"types": []}, "nothing matches"),
        ({"name": "a b"}, "set name="),
        ({"quiet": "1m", "grace": "1m"}, "not both"),
        ({"quiet": "1m", "ordered": False}, "Remove ordered=False"),
        ({"max_wait": "1m"}, "Add quiet="),
        ({"start": "latest"}, "start must be"),
        ({"ordered": "false"}, "True or False"),
        ({"owner": ["a", "b"]}, "owner must be one string"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        automation(source="shop", **{"name": "ship", **options})(lambda event: None)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    package = tmp_path / f"p{uuid.uuid4().hex}"

    def load(**modules):
        for name, source in modules.items():
            package.mkdir(exist_ok=True)
            (package / f"{name}.py").write_text(source)
        (tmp_path / "tarry.toml").write_text(
            f'automations = ["{package.name}"]\n'
            '[sources.shop]\nprovider = "standard"\nsecret_env = "S"\n'
            '[sources.bare]\nprovider = "token"\nsecret_env = "S"'
        )
        return load_user_code(load_settings(tmp_path / "tarry.toml"))

    return load


def test_a_package_is_searched_but_not_its_tests(load):
    found = load(one=SHIP, two="from .one import ship", test_one="raise ValueError")

    assert [declared.name for declared in found.automations] == ["ship"]


def test_automations_that_no_name_holds_are_found_too(load):
    source = """from tarry import automation
for region in ("eu", "us"):
    @automation(source="shop", name=region)
    def ship(event): ...

@automation(source="shop", name="outer")
@automation(source="shop", name="inner")
async def both(event): ...
"""
    found = {declared.name: declared.is_async for declared in load(one=source).automations}

    assert found == {"eu": False, "us": False, "outer": True, "inner": True}


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ({}, "There is no module"),
        ({"one": SHIP, "two": SHIP}, "Two automations use the name 'ship'"),
        ({"one": SHIP.replace("shop", "shpo")}, r"Add \[sources.shpo\]"),
        ({"one": SHIP.replace("(event)", "()")}, r"must take \(event\)"),
        ({"one": SHIP + SHIP}, "Two automations use the name 'ship'"),
        ({"one": SHIP.replace("@", "@(lambda f: lambda: f)\n@")}, "would never run. Put it below"),
        ({"one": SHIP.replace("'shop'", "'shop', quiet='1m'")}, r"Set sources\.shop\.entity"),
        ({"one": SHIP.replace("'shop'", "'bare', types='a'")}, r"Set sources\.bare\.type"),
        ({"one": "import missing_library"}, "(?s)one.py.*No module named 'missing_library'"),
    ],
)
def test_a_mistake_in_a_module_is_named(load, modules, message):
    with pytest.raises(ConfigError, match=message):
        load(**modules)
