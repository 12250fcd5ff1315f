import stat
import subprocess

import pytest
from dotenv import dotenv_values

from tarry.errors import TarryError
from tarry_ops.starter import create_project


def test_each_project_gets_its_own_secret_which_git_ignores(tmp_path):
    for name in ("one", "two"):
        create_project(tmp_path / name)
    one, two = (dotenv_values(tmp_path / name / ".env") for name in ("one", "two"))
    assert one["SHOP_SECRET"] != two["SHOP_SECRET"]
    assert stat.S_IMODE((tmp_path / "one/.env").stat().st_mode) == 0o600
    seen = subprocess.check_output(
        "git init -q && git ls-files --others --exclude-standard", shell=True, cwd=tmp_path / "one"
    )
    assert seen.split() == [b".gitignore", b"automations.py", b"tarry.toml"]


def test_existing_env_and_gitignore_files_are_added_to(tmp_path):
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfA=1\r\nB=2")
    (tmp_path / ".gitignore").write_bytes(b".env\r\nbuild")
    create_project(tmp_path)
    values = dotenv_values(tmp_path / ".env", encoding="utf-8-sig")
    assert (values["A"], values["B"], values["SHOP_SECRET"][:6]) == ("1", "2", "whsec_")
    ignored = (tmp_path / ".gitignore").read_text().split()
    assert ignored == [".env", "build", ".tarry/", "__pycache__/"]


@pytest.mark.parametrize("name", ["tarry.toml", "automations.py"])
def test_nothing_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(TarryError, match="exists already"):
        create_project(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
