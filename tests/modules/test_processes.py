"""Running an operator's executable."""

import os
import threading

import pytest

from moorage_rpc import processes
from moorage_rpc.exceptions import ExecutableFailed


def run(site, script, *words, timeout=60, cancelled=None, **options):
    site.write({"script": script})
    command = [site.root / "script", *words]
    return processes.run(command, timeout, cancelled or threading.Event(), **options)


def test_arguments_meet_no_shell_and_the_environment_is_inherited(site, monkeypatch):
    monkeypatch.setenv("OURS", "a")
    said = run(site, '#!/bin/sh\necho "$OURS $GIVEN $1"', "$(id); *", environment={"GIVEN": "b"})
    assert said == "a b $(id); *\n"


def test_only_the_end_of_a_flood_is_kept(site):
    kept = run(site, "#!/bin/sh\nseq 300000")
    assert (len(kept), kept[-14:]) == (2**20, "299999\n300000\n")


def test_windows_line_endings_get_a_hint(site):
    with pytest.raises(ExecutableFailed, match="line endings"):
        run(site, "#!/bin/sh\r\n")


def test_cancelling_ends_the_children_too(site):
    os.mkfifo(pipe := site.root / "pipe")
    cancelled, ended = threading.Event(), threading.Event()

    def watch():
        with pipe.open() as held_by_the_child:
            cancelled.set()
            held_by_the_child.read()
        ended.set()

    threading.Thread(target=watch, daemon=True).start()
    with pytest.raises(ExecutableFailed, match="was cancelled"):
        run(site, "#!/bin/sh\nsleep 100 >pipe & wait", cancelled=cancelled)
    assert ended.wait(30)
