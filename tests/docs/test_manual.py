"""The manual's examples hold: marked blocks run, and every command, fabric and link exists."""

import re
import shlex
import subprocess
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer

from hybrid_dcn.cli.main import make_app
from topologies import load_fabric

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def found(pattern):
    return [
        pytest.param(page, text, id=f"{page.stem}-{nth}")
        for page in PAGES
        for nth, text in enumerate(re.findall(pattern, page.read_text(), re.DOTALL))
    ]


@pytest.mark.parametrize("page, script", found(r"<!-- runs -->\n```sh\n(.*?)```"))
def test_marked_examples_run(page, script, tmp_path):
    (tmp_path / "topologies").mkdir()
    (tmp_path / "topologies/examples").symlink_to(ROOT / "topologies/examples")
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page, text", found(r"```yaml\n((?:name|racks):.*?)```"))
def test_fabrics_load(page, text, tmp_path):
    (tmp_path / "fabric.yaml").write_text(text)
    assert load_fabric(tmp_path / "fabric.yaml").racks


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_and_their_options_exist(page):
    commands = typer.main.get_command(make_app()).commands
    for line in re.findall(r"(?:^|`|sudo |bin/)xweaver ([a-z][^`\n#|;]*)", page.read_text(), re.M):
        name, *words = shlex.split(line.removesuffix("\\"))
        assert name in commands, line
        family = [commands[name], *getattr(commands[name], "commands", {}).values()]
        options = {flag for c in family for p in c.params for flag in p.opts + p.secondary_opts}
        assert {w for w in words if re.fullmatch("--[a-z-]+", w)} <= options | {"--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_python_names_and_source_files_are_where_it_says(page):
    text = page.read_text()
    for name in re.findall(r"`((?:hybrid_dcn|ocs_drivers|topologies)(?:\.\w+)+)", text):
        resolve_name(name)
    for file in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert any(
            (ROOT / top / file).exists() for top in ("", "hybrid_dcn", "hybrid_dcn/planning")
        )
