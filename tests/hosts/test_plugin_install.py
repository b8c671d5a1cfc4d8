import json
from pathlib import Path

import pytest

PLUGIN_CONFIG = Path("plugin/mizan.json")


@pytest.fixture(autouse=True)
def policy():
    Path("conf").mkdir()
    Path("conf/p.yaml").write_text("default: allow")


@pytest.mark.parametrize("host", ["hermes", "openclaw"])
def test_options_are_kept_until_uninstall(cli, host):
    install = ("hook", "install", host, "--into", "plugin")
    output = cli(*install, "--policy", "conf/p.yaml", "--home", "audit").out
    assert f"mizan log --home {Path('audit').absolute()}" in output
    assert f"mizan hook uninstall {host} --into" in output
    first_install = PLUGIN_CONFIG.read_text()
    Path("mizan.yaml").write_text("default: allow")
    assert (cli(*install).status, PLUGIN_CONFIG.read_text()) == (0, first_install)
    Path("conf/p.yaml").unlink()
    assert "is gone" in cli(*install).err
    assert cli("hook", "uninstall", host, "--into", "plugin").status == 0
    assert not PLUGIN_CONFIG.parent.exists()


def test_environment_cannot_shadow_modules(cli):
    cli("hook", "install", "openclaw", "--into", "plugin", "--policy", "conf/p.yaml")
    assert json.loads(PLUGIN_CONFIG.read_text())["command"][1:3] == ["-E", "-P"]
