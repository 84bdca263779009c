import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from engine import Options
from mmbeam_ui.page.examples import EXAMPLES

ROOT = Path(__file__).parents[1]


def test_requirements_repeat_the_projects_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    listed = [line for line in lines if not line.startswith("#")]
    assert listed == project["dependencies"] + project["optional-dependencies"]["vllm"]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("engine", "gradio|mmbeam_ui|benchmarks"),
        ("engine/search", "transformers"),
        *((f"engine/{name}", "vllm") for name in ("search", "media", "models", "backends/torch")),
    ],
)
def test_data_flows_one_way(folder, forbidden):
    sources = list((ROOT / folder).rglob("*.py"))
    imports = re.compile(rf"^\s*(from|import) ({forbidden})\b", re.MULTILINE)
    assert sources
    assert [path.name for path in sources if imports.search(path.read_text())] == []


def test_every_option_is_documented():
    manual = (ROOT / "docs" / "usage.md").read_text()
    assert [name for name in Options.model_fields if f"| `{name}` |" not in manual] == []


def test_a_wheel_carries_the_examples_and_the_page(tmp_path):
    build = [ROOT / "scripts" / "uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path]
    subprocess.run(build, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    script = "from mmbeam_ui.page.examples import ASSETS; print(ASSETS)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assets = Path(printed.strip())
    assert assets.is_relative_to(tmp_path)
    assert all((assets / example["file"]).is_file() for example in EXAMPLES)
    sources = [file for file in (ROOT / "mmbeam_ui" / "page").rglob("*.*") if file.suffix != ".pyc"]
    assert {".html", ".css", ".js", ".svg"} <= {file.suffix for file in sources}
    assert [file for file in sources if not (tmp_path / file.relative_to(ROOT)).is_file()] == []
