"""Modules under a real daemon, with its threads and its death."""

from tests.integration.rig import wait
from tests.modules.site import Site, manifest, router, statuses


def routers(cloud):
    return {each["id"] for each in cloud.call("list_routers")}


def test_modules_of_one_weight_run_at_the_same_time(start, tmp_path):
    site = Site(tmp_path)
    for name, other in ("ab", "ba"):  # neither hook can end unless the other has begun
        meet = f"touch {tmp_path}/{name}; until test -e {tmp_path}/{other}; do sleep 0.05; done"
        hook = site.hook(name, meet, beforeHelm=1)
        site.write(
            {
                f"modules/{name}/hooks/h": hook,
                f"modules/{name}/module.yaml": manifest(critical=True),
            }
        )
    cloud = start(modules=site.options())
    wait(lambda: statuses(cloud) == {"a": "ready", "b": "ready"})
    assert sorted(site.names()) == ["a", "b"]


def test_after_a_kill_the_release_of_a_gone_module_is_purged(start, tmp_path):
    site = Site(tmp_path)
    site.write({f"modules/{name}/templates/t.yaml": router(name) for name in ("stays", "goes")})
    cloud = start(modules=site.options())
    [by_hand] = cloud.routers()
    wait(lambda: routers(cloud) == {by_hand, "stays", "goes"})
    cloud.daemons[0].kill()
    (tmp_path / "modules/goes").rename(tmp_path / "gone")
    cloud.start()
    wait(lambda: routers(cloud) == {by_hand, "stays"})
