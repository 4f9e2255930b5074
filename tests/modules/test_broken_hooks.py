"""A file that looks like a hook and cannot run is an error, and holds failover."""

import shutil

import pytest

from moorage.modules import hook_files
from tests.modules.site import call, skip, statuses, stuck
from tests.routers.watch import Watch


def rewriting(old, new):
    return lambda path: path.write_bytes(path.read_bytes().replace(old, new))


def dangle(path):
    path.unlink()
    path.symlink_to("/nowhere")


FLAWS = {
    "no run bit": lambda path: path.chmod(0o644),
    "a broken link": dangle,
    "Windows line endings": rewriting(b"\n", b"\r\n"),
    "a byte order mark": rewriting(b"#!", b"\xef\xbb\xbf#!"),
    "interpreter /bin/lost is missing": rewriting(b"/bin/sh", b"/bin/lost"),
    "interpreter lost is missing": rewriting(b"/bin/sh", b"/usr/bin/env lost"),
}
LOSSES = {
    "fence is gone": lambda path: path.unlink(),
    "No such file": lambda path: shutil.rmtree(path.parent),
}


@pytest.fixture
def watching(site, make_app):
    """Writes files, and gives a `Watch` over three agents. A second call is a restart."""
    options = {}

    def start(files=None):
        site.write(files or {})
        options.update(site.options())
        watch = Watch(make_app(modules=options, DEFAULT={"agent_down_time": 10}), "abc")
        watch.app.routers(*(f"r{number}" for number in range(6)))
        watch.run(1)
        return watch

    return start


def assert_held(watch, *words):
    watch.kill("a")
    watch.run(3)
    assert watch.loads() == [2, 2, 2]
    for text in (stuck(watch.app), watch.app.events("failover.held")[-1]["reason"]):
        assert all(str(word) in text for word in words), text


@pytest.mark.parametrize("restarts", [True, False], ids=["while down", "while running"])
@pytest.mark.parametrize("words", FLAWS | LOSSES)
def test_a_broken_fence_holds_failover_until_it_is_mended(watching, site, words, restarts):
    watch = watching(files := {"global/fence": site.hook("fence", beforeFailover=1)})
    (FLAWS | LOSSES)[words](path := site.root / "global/fence")
    watch = watching() if restarts else watch
    assert_held(watch, path.parent, words)
    path.unlink(missing_ok=True)
    site.write(files)
    watch.run(20)
    assert (watch.loads(), site.names(), watch.app.tasks()) == ([0, 3, 3], ["fence"], [])


@pytest.mark.parametrize("name", ["hooks/h", "enabled"])
def test_a_modules_file_without_its_run_bit_is_an_error_and_holds_failover(watching, site, name):
    site.write({f"modules/a/{name}": site.hook("h", "echo true >$MODULE_ENABLED_RESULT")})
    (path := site.root / "modules/a" / name).chmod(0o644)
    watch = watching()
    assert statuses(watch.app) == {"a": "error"}
    assert_held(watch, path, "no run bit")
    path.chmod(0o755)
    watch.run(20)
    assert (watch.loads(), statuses(watch.app)) == ([0, 3, 3], {"a": "ready"})


def test_a_disabled_module_holds_nothing(watching, site):
    watch = watching({"modules/a/hooks/h": "#!/bin/lost"})
    assert_held(watch)
    call(watch.app, "configure_module", name="a", enabled=False)
    watch.run(2)
    assert watch.loads() == [0, 3, 3]


def test_skipping_the_task_of_a_broken_hook_lets_no_router_move(watching):
    watch = watching({"global/fence": "#!/bin/sh\nexit 1"})
    skip(watch.app, "GlobalHookConfig")
    assert_held(watch, "fence")


def test_a_fence_that_is_gone_can_be_given_up(watching, site):
    watching({"global/fence": site.hook("fence", beforeFailover=1)})
    (site.root / "global/fence").unlink()
    skip(watching().app, "MissingHook")
    (watch := watching()).kill("a")
    watch.run(3)
    assert watch.loads() == [0, 3, 3]


def test_a_fence_that_is_added_later_is_used(watching, site):
    watch = watching({"global/README": "Fences go here."})
    site.write({"global/fence": site.hook("fence", beforeFailover=1)})
    watch.kill("a")
    watch.run(3)
    assert (watch.loads(), site.names()) == ([0, 3, 3], ["fence"])


def test_what_looks_like_a_hook(site):
    script = "#!/bin/sh\n"
    others = {"README": "configVersion", "a.json": "{}", "h~": script, "h.bak": script}
    hooks = {"h": script, "bare.sh": "echo configVersion: v1"}
    files = others | hooks | {"lib/h": script, ".h": script}
    site.write({f"hooks/{name}": text for name, text in files.items()} | {"far/h": script})
    folder = site.root / "hooks"
    for name in files:
        (folder / name).chmod(0o644)
    (folder / "linked").symlink_to(site.root / "far")
    (folder / "loop").symlink_to(folder)
    assert list(hook_files.find_hooks(folder)) == ["bare.sh", "h", "linked/h"]
