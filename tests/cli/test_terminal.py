"""The command as a person at a shell meets it."""

import contextlib
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.cli import output
from moorage.cli.commands import ALL
from moorage.cli.main import Moorage
from tests import ROOT
from tests.integration.programs import BIN
from tests.integration.services import unavailable

ETC = ROOT / "etc"
COMPLETION = Path("/usr/share/bash-completion/bash_completion")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("moorage rou", "router"),
        ("moorage agent dr", "drain"),
        ("moorage floating-ip c", "create"),
        ("moorage agent drain net-1 --d", "--dry-run"),
        ("moorage inventory load exa", "example-cloud.yaml"),
    ],
)
def test_bash_completes(line, offered):
    if not COMPLETION.exists():
        unavailable("bash-completion is not installed")
    script = (
        f'source {COMPLETION}; source <("$0" complete); COMP_LINE=$1 COMP_POINT=${{#1}}; '
        'COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _moorage; echo "${COMPREPLY[@]}"'
    )
    command = ["bash", "-c", script, BIN / "moorage", line]
    assert subprocess.check_output(command, text=True, cwd=ETC).strip() == offered


def test_wide_characters_take_two_columns(capsys):
    output.print_table(["name", "id"], [["東京", 1], ["osaka", 2]])
    assert capsys.readouterr().out == "NAME   ID\n東京   1\nosaka  2\n"


def test_help_imports_nothing_heavy():
    script = "import sys; from moorage.cli.main import Moorage; Moorage(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "sqlalchemy", "oslo_messaging", "keystoneauth1", "rich"} & set(loaded)


@pytest.mark.parametrize("name", ALL)
def test_every_command_is_described_and_gives_json(name):
    command = ALL[name](Moorage(), None)
    assert command.get_description().endswith(".")
    assert "-f {table,json}" in command.get_parser(name).format_usage()


@pytest.mark.parametrize(("lines", "is_paged"), [(24, True), (1000, False)])
def test_a_long_table_on_a_terminal_is_paged(tmp_path, lines, is_paged):
    variables = {"PAGER": f"cat > {tmp_path}/paged", "LINES": str(lines), "TERM": "xterm"}
    screen, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "env": os.environ | variables}
    with subprocess.Popen([BIN / "moorage", "config", "check"], **streams):
        os.close(terminal)
        with contextlib.suppress(OSError):  # the end of a terminal
            while os.read(screen, 2**16):
                pass
    os.close(screen)
    assert (tmp_path / "paged").exists() == is_paged


@pytest.mark.parametrize("words", [["task", "--help"], ["help", "task"]])
def test_help_on_a_noun_describes_its_verbs(moorage, words):
    assert "moorage task skip   Drop a task.\n" in moorage.text(*words)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("task", "moorage task skip   Drop a task."),
        ("agent lst -f json", "'agent lst' is not a command; did you mean 'agent list'?"),
        ("help zzz", "'zzz' is not a command; see 'moorage --help'"),
        ("-f json host list", "-f is not a global option"),
    ],
)
def test_what_is_no_command_is_explained_on_standard_error(moorage, line, message):
    status, out, err = moorage.run(*line.split())
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("options", [[], ["--timeout", "5"]])
def test_no_command_gives_the_help(options):
    shown = subprocess.check_output([BIN / "moorage", *options], stdin=subprocess.DEVNULL)
    assert b"Commands:" in shown


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [BIN / "moorage", "module", "plan", ETC / "modules"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=buffered)
    os.close(writer)
    assert ended.stderr == b""


def test_an_error_is_one_line_of_text(moorage):
    name = "a\x1b[2J\n\x9b\u202eb"
    assert r"a\x1b[2J\n\x9b\u202eb: No such" in moorage.error("capacity", "--inventory", name)
