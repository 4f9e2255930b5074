"""Passwords stay out of errors and logs, and users' text stays text."""

import json
import logging
import random

import pytest
from oslo_config import cfg
from oslo_log import formatters, log

from moorage import documents
from moorage.cli import output
from moorage_rpc import inputs, safe_logging, text
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest

CONTROLS = "\n\r\x1b\x7f\x85\x9b\u2028\u2029\u202e\u2066"
HOSTILE = f"zoné{CONTROLS}END mysql://me:s3cret@db/x"


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("rabbit://me:pw@a:1,me:pw@b:2/v", "rabbit://me:****@a:1,me:****@b:2/v"),
        ("rabbit://me:pw@a,you:pw@b/", "rabbit://me:****@b/"),
        ("mysql://db/x?a=1&passwd=pw&b=2", "mysql://db/x?a=1&passwd=****&b=2"),
        ("mysql://db:1/x?password=p@w", "mysql://db:****"),
        ("http://nova:8774/v2.1", "http://nova:8774/v2.1"),
    ],
)
def test_a_url_keeps_what_is_not_secret(url, masked):
    assert text.mask_urls(f"see {url} now") == f"see {masked} now"
    assert str(CloudUnreachable(url)) == masked


def test_no_character_in_a_password_uncovers_it():
    chance = random.Random(1)
    for _ in range(5000):
        password = "".join(chance.choices("ZZZ@:/,?#&=%[]'\" ", k=chance.randint(1, 9)))
        assert "Z" not in text.mask_url(f"rabbit://me:{password}@a:1,me:{password}@b/v")


@pytest.mark.parametrize(
    ("value", "column"),
    [
        ("@s3cret", 6),
        ("*s3cret", 6),
        ("!s3cret x", 6),
        ("!s3!cret x", 6),
        ("!!int s3cret", 6),
        ("!!bool s3cret", 6),
        ("!!binary s3cret==", 6),
        ("s3cret: x", 12),
        ("'s3cret", 13),
        ('"s3cret\\q"', 14),
        ("[s3cret}", 13),
        ("|s3cret", 7),
        ("s3cret\x07", 12),
        (".nan", 6),
    ],
)
def test_a_yaml_error_gives_the_position_and_no_value(value, column):
    with pytest.raises(InvalidRequest) as raised:
        documents.load(f"a:\n  b: {value}", "f.yaml")
    assert f"f.yaml: not valid YAML: line 2, column {column}: " in str(raised.value)
    assert "s3" not in str(raised.value)


def test_a_file_in_another_encoding_is_located(tmp_path):
    (tmp_path / "f").write_bytes("a: 1\nb: café".encode("latin-1"))
    with pytest.raises(InvalidRequest, match=r"f, line 2, column 7: not UTF-8 text$"):
        inputs.read_text(tmp_path / "f")


@pytest.fixture
def logged(capsys, monkeypatch):
    """Logs hostile text in each way, and gives what the formatter wrote."""

    def write(formatter):
        (handler := logging.StreamHandler()).setFormatter(formatter)
        monkeypatch.setattr(logging.root, "handlers", [handler])
        monkeypatch.setattr("threading.excepthook", None)
        safe_logging.install()
        try:
            raise RuntimeError(HOSTILE) from OSError(HOSTILE)
        except RuntimeError:
            logging.root.warning("Refused: %s", HOSTILE)
            logging.root.exception("Failed")
        return capsys.readouterr().err

    return write


@pytest.mark.parametrize("is_oslos", [True, False])
def test_a_log_has_no_control_and_no_password(logged, monkeypatch, is_oslos):
    monkeypatch.setattr(formatters, "_CONF", None, raising=False)
    log.register_options(conf := cfg.ConfigOpts())
    written = logged(formatters.ContextFormatter(config=conf) if is_oslos else logging.Formatter())
    assert set(written) & set(CONTROLS) == {"\n"}
    assert "s3cret" not in written
    for start in ("Refused", "OSError", "RuntimeError"):
        assert f"{start}: {text.shown(HOSTILE)}\n" in written
    assert "in write" in written


def test_a_json_log_keeps_the_exact_text_but_no_password(logged):
    written = logged(formatters.JSONFormatter())
    assert written.isascii()
    assert "s3cret" not in written
    message = json.loads(written.splitlines()[0])["message"]
    assert message == f"Refused: {HOSTILE}".replace("s3cret", "****")


def test_whatever_a_command_prints_has_no_control(capsys):
    output.page(HOSTILE, print)
    output.redraw([HOSTILE], output.lines, is_json=False)
    assert set(capsys.readouterr().out) & set(CONTROLS) == {"\n"}
    output.redraw(HOSTILE, print, is_json=True)
    assert json.loads(capsys.readouterr().out) == HOSTILE
