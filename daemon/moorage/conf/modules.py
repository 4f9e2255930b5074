"""Options of the task queues, and of modules and packages."""

from oslo_config import cfg


def _seconds(name: str, default: float, text: str) -> cfg.Opt:
    return cfg.FloatOpt(name, default=default, min=0.01, help=text)


SECTIONS: dict[str, list[cfg.Opt]] = {
    "modules": [
        cfg.StrOpt("modules_dir", help="The folder that has a folder for each module."),
        cfg.StrOpt("global_hooks_dir", help="The folder of the hooks that belong to no module."),
        cfg.StrOpt("packages_dir", help="The folder that has NAME/VERSION for each package."),
        _seconds("hook_timeout", 300.0, "Seconds after which a hook's process group is killed."),
    ],
    "queues": [
        _seconds("retry_initial", 5.0, "Seconds that a task waits after its first failure."),
        _seconds("retry_max", 32.0, "The most seconds that a failed task waits."),
        _seconds("package_retry_initial", 15.0, "Like retry_initial, for a package's task."),
        _seconds("package_retry_max", 60.0, "Like retry_max, for a package's task."),
    ],
}
