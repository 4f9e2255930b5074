"""Finds the hooks in a folder, and tells why one cannot run. Call it outside a transaction."""

import codecs
import os
import re
import shutil
from pathlib import Path

from moorage_rpc.exceptions import ExecutableFailed, InvalidRequest

_HEAD_BYTES = 4096
_ELF = b"\x7fELF"
_BACKUP = re.compile(r"(~|\.(bak|old|orig|disabled|sample|dpkg-\w+|rpm\w+))\Z")


def find_hooks(folder: Path) -> dict[str, Path]:
    """Returns the files that look like hooks, by name, whether or not they can run.

    Hidden files and those under a `lib` folder are left out. So are Go hooks: none can be a fence.
    """
    return {name: path for name, path in _walk(folder).items() if not _is_go(path)}


def go_hooks(folder: Path) -> dict[str, Path]:
    """Returns the Go hooks by name. The folder need not exist."""
    found = _walk(folder) if os.path.lexists(folder) else {}
    return {name: path for name, path in found.items() if _is_go(path)}


def _walk(folder: Path) -> dict[str, Path]:
    def refuse(error: OSError) -> None:
        raise InvalidRequest(f"{error.filename}: {error.strerror}")

    found, seen = {}, set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # links can form a loop
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_left_out(name))
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            if _looks_like_hook(path):
                found[str(path.relative_to(folder))] = path
    return dict(sorted(found.items()))


def find_module_hooks(module_folder: Path) -> dict[str, Path]:
    folder = module_folder / "hooks"
    return find_hooks(folder) if os.path.lexists(folder) else {}


def enabled_script(module_folder: Path) -> Path | None:
    path = module_folder / "enabled"
    return path if os.path.lexists(path) else None


def why_unrunnable(path: Path) -> str | None:
    if _is_go(path):
        return (
            "it is a Go hook, which works only if compiled into addon-operator; "
            "make it an executable, or move it under lib/ if it is no hook"
        )
    try:
        head = _head(path)
    except OSError as error:
        is_dangling = isinstance(error, FileNotFoundError) and path.is_symlink()
        return "it is a broken link" if is_dangling else error.strerror
    if not os.access(path, os.X_OK):
        return "it has no run bit; use chmod +x, or move it under lib/ if it is no hook"
    if head.startswith(codecs.BOM_UTF8):
        return "it has a byte order mark before its #! line"
    if not head.startswith(b"#!"):
        return None
    line = os.fsdecode(head[2:].partition(b"\n")[0])
    if line.endswith("\r"):
        return "it has Windows line endings"
    programs = line.split()[:1]
    if found := re.match(r"\s*\S*/env\s+(\w[^\s=]*)(\s|$)", line):
        programs.append(found[1])
    missing = [each for each in programs if not shutil.which(each)]
    return f"its interpreter {missing[0]} is missing" if missing else None


def refuse_unrunnable(path: Path) -> None:
    if reason := why_unrunnable(path):
        raise ExecutableFailed(f"{path} cannot be run: {reason}")


def _is_left_out(folder_name: str) -> bool:
    return folder_name in ("lib", "lost+found") or folder_name.startswith(".")


def _is_go(path: Path) -> bool:
    """Says whether a file is Go source. A script or a program of that name is an ordinary hook."""
    try:
        return path.suffix == ".go" and not _head(path).startswith((b"#!", _ELF))
    except OSError:
        return False


def _looks_like_hook(path: Path) -> bool:
    if _is_go(path):
        return not path.name.endswith("_test.go")
    if os.access(path, os.X_OK):
        return True
    if _BACKUP.search(path.name):
        return False
    try:
        head = _head(path).removeprefix(codecs.BOM_UTF8).lstrip()
    except OSError:  # a broken link or an unreadable file may well be a hook
        return True
    is_script = path.suffix in ("", ".sh", ".py") and not path.name.isupper()  # not a README
    return head.startswith((b"#!", _ELF)) or (is_script and b"configVersion" in head)


def _head(path: Path) -> bytes:
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        return file.read(_HEAD_BYTES) or b""
