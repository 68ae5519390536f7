import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA_FOLDERS = ("bpmn", "migrations", "models")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in ("engine_ext", *DATA_FOLDERS):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def files(folder):
    found = (path for path in (ROOT / folder).rglob("*") if path.is_file())
    return {path.relative_to(ROOT).as_posix() for path in found if "__pycache__" not in path.parts}


def test_the_wheel_holds_every_file_under_one_name(wheel):
    data = {f"engine_ext/{name}" for folder in DATA_FOLDERS for name in files(folder)}
    shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == files("engine_ext") | data


def test_the_wheel_finds_its_data_outside_the_checkout(wheel, tmp_path):
    wheel.extractall(tmp_path)
    script = """
from pathlib import Path
from engine_ext import Engine
from engine_ext.core.resources import data_folder
assert data_folder("migrations").is_relative_to(Path.cwd())
Engine(":memory:").deploy(data_folder("bpmn") / "helicopter" / "a.bpmn")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import engine_ext", {"torch", "flask", "numpy", "SpiffWorkflow"}),
        ("import engine_ext.cli", {"torch", "flask", "numpy", "SpiffWorkflow", "rich"}),
        (
            "from engine_ext import Engine; Engine(':memory:')",
            {"torch", "flask", "onnxruntime", "pygraphviz", "psycopg"},
        ),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert absent.intersection(loaded) == set()
