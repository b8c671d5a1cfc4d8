"""The package as users get it: outside the checkout, from a wheel and from a git URL."""

import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parent.parent
BUILD_FILES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md")
PACKAGE_DIRECTORIES = {"mizan": "mizan", "adapters": "mizan/adapters"}

pytestmark = pytest.mark.interop


def run_command(*arguments, **options):
    options |= {"check": True, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run(arguments, **options).stdout


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for directory in PACKAGE_DIRECTORIES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / directory, source / directory, ignore=ignore)
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, source)
    return source


@pytest.fixture
def bin_directory(tmp_path):
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv/bin"


@pytest.fixture
def run_pip(bin_directory, original_home):
    def run_pip(*arguments, **options):
        command = (bin_directory / "pip", *arguments, "--quiet", "--disable-pip-version-check")
        run_command(*command, env=os.environ | {"HOME": original_home}, **options)

    return run_pip


@pytest.fixture
def wheel(source, run_pip, tmp_path):
    run_pip("wheel", "--no-deps", source)
    (wheel,) = tmp_path.glob("mizan-*.whl")
    return wheel


def test_wheel_contains_every_module_and_data_file(source, wheel):
    expected = {
        f"{package}/{path.relative_to(source / directory)}"
        for directory, package in PACKAGE_DIRECTORIES.items()
        for path in (source / directory).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {"mizan/py.typed", "mizan/adapters/openclaw/index.js"} <= expected


@pytest.mark.parametrize("version", ["3.12", "3.15"])
def test_unsupported_python_is_refused_with_supported_versions(version, wheel, run_pip):
    options = ("--python-version", version, "--only-binary=:all:", "--no-index")
    with pytest.raises(subprocess.CalledProcessError) as raised:
        run_pip("download", *options, wheel, stderr=subprocess.PIPE)
    assert "requires a different Python" in raised.value.stderr
    assert "<3.15,>=3.13" in raised.value.stderr


@pytest.mark.parametrize("version", [(3, 12), (3, 15)])
def test_build_on_unsupported_python_names_supported_versions(version, monkeypatch):
    monkeypatch.setitem(sys.modules, "setuptools", SimpleNamespace(setup=None))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"3\.13 or 3\.14"):
        patch.setattr(sys, "version_info", version)
        runpy.run_path(ROOT / "setup.py")


def test_demo_runs_from_wheel_and_git_url(source, wheel, bin_directory, run_pip, tmp_path):
    command = bin_directory / "mizan"

    def check_demo(directory):
        directory.mkdir()
        output = run_command(command, "demo", cwd=directory)
        assert "Refunds over 500 are not allowed." in output
        assert "Caught: the signature does not match" in output
        rows = run_command(command, "log", cwd=directory).splitlines()[1:]
        assert [row.split()[4] for row in rows] == ["blocked", "allowed"]
        assert "2 receipts" in run_command(command, "verify-log", cwd=directory)
        assert "Wrote" in run_command(command, "init", cwd=directory)

    run_pip("install", "--no-compile", wheel)
    for name in ("openai", "langgraph", "crewai"):
        statement = f"from mizan.adapters.{name} import chain_sink, receipt_tool"
        run_command(bin_directory / "python", "-c", statement)
    without_extra = subprocess.run([command, "demo"], capture_output=True, text=True)
    assert (without_extra.returncode, without_extra.stderr.count("\n")) == (1, 1)
    assert "langgraph extra" in without_extra.stderr

    run_pip("install", "--no-compile", f"{wheel}[langgraph]")
    check_demo(tmp_path / "from-wheel")

    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    tracked = (*PACKAGE_DIRECTORIES, *BUILD_FILES)
    for arguments in (("init", "-q"), ("add", *tracked), (*author, "commit", "-qm", "source")):
        run_command("git", *arguments, cwd=source)
    run_pip("uninstall", "--yes", "mizan")
    run_pip("install", f"mizan[langgraph] @ git+file://localhost{source}")
    check_demo(tmp_path / "from-git")
