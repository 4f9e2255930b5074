import json
import logging

import pytest

from moorage.cli.main import Moorage


class Runner:
    """Runs the command in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *words):
        root = logging.getLogger()
        handlers, level = root.handlers[:], root.level
        try:
            status = Moorage().run([str(word) for word in words])
        except SystemExit as ended:  # argparse refused the command line
            status = ended.code
        finally:
            root.handlers, root.level = handlers, level
        return status, *self._capsys.readouterr()

    def text(self, *words):
        status, out, err = self.run(*words)
        assert status == 0, err
        return out

    def json(self, *words):
        return json.loads(self.text(*words, "-f", "json"))

    def error(self, *words):
        status, _, err = self.run(*words)
        assert status != 0
        assert err.count("\n") == 1, err
        return err


@pytest.fixture
def moorage(capsys):
    return Runner(capsys)
