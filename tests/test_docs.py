"""The docs' references are current, and their examples work."""

import configparser
import contextlib
import doctest
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
import yaml

import moorage.conf
from docs import generate
from moorage.cli.main import Moorage
from moorage.openstack import sessions
from moorage.service.monitoring import logs
from tests import ROOT
from tests.integration.programs import BIN

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", page.read_text(), re.M | re.S)
    return [re.sub(rf"(?m)^{indent}", "", text) for indent, text in found]


def transcript(page):
    """Each command of the page's consoles, with what it prints."""
    steps = "".join(blocks(page, "console"))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", steps, re.M)


def test_the_generated_references_are_current():
    for path, text in generate.pages():
        assert path.read_text() == text, "run `make docs`"


def prose(page):
    """The page without its code blocks, in which a comment would pass for a heading."""
    return "".join(page.read_text().split("```")[::2])


def links(page):
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page).lower())
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}


def broken_links(page):
    return [
        (file.name, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n```\n# c\n```\n[1](#a-b) [2](page.md#c) [3](gone.md)\n")
    assert broken_links(page) == [("page.md", "c"), ("gone.md", "")]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert {page.resolve() for page in MANUAL if page != index} <= dict(links(index)).keys()


def test_every_command_that_is_shown_can_be_read():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(r"(?m)^ *(?:\$ )?moorage ([^#|>;\n]*)", "".join(re.split("```", text)[1::2]))
    assert len(lines) > 30
    app = Moorage()
    for line in lines:
        _, words = app.parser.parse_known_args(shlex.split(re.sub(r"\$[A-Z]+", "", line)))
        command, name, arguments = app.command_manager.find_command(words)
        command(app, None).get_parser(name).parse_args(arguments)


@each_page
def test_configuration_names_options_that_exist(page, tmp_path):
    for text in blocks(page, "ini"):
        if text.startswith("# The agent's"):  # Neutron's own
            continue
        (file := tmp_path / "moorage.conf").write_text(text)
        logs.register_options(conf := moorage.conf.new())
        moorage.conf.load([f"--config-file={file}"], conf)
        stated = configparser.ConfigParser(default_section="", interpolation=None)
        stated.read_string(text)
        for section in stated.sections():
            if "auth_type" in stated[section]:
                sessions.adapter(conf, section, "network")
            known = conf if section == "DEFAULT" else conf[section]
            assert stated[section].keys() - {"cool_weight_multiplier"} <= set(known)


def test_the_inventory_and_the_request_of_the_placement_page_work(app):
    inventory, request = map(yaml.safe_load, blocks(ROOT / "docs/guides/placement.md", "yaml"))
    app.call("update_inventory", **inventory)
    assert [each["host"] for each in app.call("select_destinations", **request)] == ["cmp-01"] * 2


@contextlib.contextmanager
def shell(folder):
    """Gives a function that types a line into one bash, and returns what it printed."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    with subprocess.Popen(
        ["bash"], cwd=folder, env=env, text=True, start_new_session=True, **streams
    ) as bash:

        def type_in(line):
            print(line, "echo END", sep="\n", file=bash.stdin, flush=True)
            return "".join(iter(bash.stdout.readline, "END\n"))

        try:
            yield type_in
        finally:
            os.killpg(bash.pid, signal.SIGKILL)


def is_as_shown(shown, printed):
    return doctest.OutputChecker().check_output(shown.strip(), printed.strip(), doctest.ELLIPSIS)


def follow(steps, folder):
    """Types each command into a shell in the folder, and checks what it prints."""
    with shell(folder) as type_in:
        for line, shown in steps:
            printed, deadline = type_in(line), time.monotonic() + 60
            # A reader would look again while programs start.
            while line.endswith("list") and not is_as_shown(shown, printed):
                assert time.monotonic() < deadline, printed
                printed = type_in(line)
            assert is_as_shown(shown, printed), f"$ {line}\n{printed}"


def test_the_tutorial_and_the_readme_print_what_they_show(tmp_path):
    steps = transcript(ROOT / "docs/start/tutorial.md")
    assert set(transcript(ROOT / "README.md")) <= set(steps)
    examples = "".join(blocks(ROOT / "docs/extending/rpc.md", "python"))
    for name in re.findall(r"/etc/moorage/([\w.]+)", examples):
        (tmp_path / name).touch()
    (client := tmp_path / "client.py").write_text(examples.replace("/etc/moorage", str(tmp_path)))
    steps.insert(-1, (f"{sys.executable} {client} && moorage why vm-1", "...Placed on ...\n"))
    follow(steps, ROOT)


@pytest.mark.parametrize("guide", ["platform", "gpu-cloud", "maintenance"])
def test_a_guide_that_starts_from_files_prints_what_it_shows(tmp_path, guide):
    page = ROOT / f"docs/start/{guide}.md"
    for name, text in re.findall(r"as `([\w.]+)`:\n\n```\w+\n(.*?)```", page.read_text(), re.S):
        (tmp_path / name).write_text(text)
    follow(transcript(page), tmp_path)


def test_the_demo_resizes_an_instance_with_a_gpu_and_drains_a_host():
    printed = subprocess.check_output([sys.executable, ROOT / "etc/demo.py"], text=True)
    assert re.search(r"(?m)^gpu-01 .* VGPU=3/4 ", printed)
    assert re.search(r"(?m) drain +cmp-02 +done .* done=1 ", printed)
