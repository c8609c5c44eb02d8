"""Copies programs with their libraries and loader, so that they run in any Linux image.

As a program it makes the daemon's runtime: `python3 bundle.py FOLDER`.
"""

import compileall
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_NEVER_IMPORTED = (
    *("config-*", "distutils", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "test", "tkinter"),
    *("turtle*", "venv", "sitecustomize.py", "__pycache__"),
)
_DAEMON_EXTENSIONS = (
    *("_asyncio", "_contextvars", "_ctypes", "_hashlib", "_json", "_queue", "_typing"),
    *("resource", "termios"),
)
# The shell drops variables with unusual names, so the daemon gets the originals on descriptor 9.
_PASS_ENVIRONMENT = """case "$*" in *" daemon") exec 9<<END
$(base64 </proc/$$/environ)
END
esac"""


class Bundle:
    """It works only at the path where it was made, which its programs name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.libraries = root / "lib"
        self.libraries.mkdir(parents=True, exist_ok=True)

    def add_program(self, source: Path | str, name: str) -> Path:
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        self.add_libraries_of(source)
        loader = self.libraries / Path(_output("patchelf", "--print-interpreter", source)).name
        loader.write_bytes(loader.read_bytes().replace(b"/ld.so.preload\0", b"/ld.so.ignored\0"))
        # RPATH, unlike RUNPATH, holds for libraries' libraries and outranks LD_LIBRARY_PATH.
        _output("patchelf", "--force-rpath", "--set-rpath", self.libraries, target)
        # In the other order, or in one call, patchelf 0.18 makes a Python that crashes.
        _output("patchelf", "--set-interpreter", loader, target)
        _output(target, "--version")  # so that such a fault fails the build
        return target

    def add_entry(self, program: Path, name: str, prelude: str = "") -> None:
        """A static shell starts it, since what an image preloads may need another C library."""
        shell, entry = self.root / "sh", self.root / name
        shutil.copy("/bin/busybox", shell)
        entry.parent.mkdir(exist_ok=True)
        entry.write_text(f'#!{shell}\nunset LD_PRELOAD\n{prelude}\nexec {program} "$@"\n')
        entry.chmod(0o755)

    def add_libraries_of(self, binary: Path | str) -> None:
        for path in re.findall(r"(/\S+) \(0x", _output("ldd", binary)):
            if not (target := self.libraries / Path(path).name).exists():
                shutil.copy(path, target)
                # A library's own RUNPATH would send the loader to the other image's folders.
                if _output("patchelf", "--print-rpath", target):
                    _output("patchelf", "--remove-rpath", target)

    def add_python(self, extensions: Iterable[str]) -> Path:
        """This interpreter and its standard library, with the compiled modules that are named."""
        source = Path(sysconfig.get_path("stdlib"))
        target = self.root / "python/lib" / source.name
        ignored = shutil.ignore_patterns(*_NEVER_IMPORTED, "*.so")
        shutil.copytree(source, target, ignore=ignored)
        for name in extensions:
            # Each version has other modules built in.
            for module in source.glob(f"lib-dynload/{name}.*.so"):
                shutil.copy(module, target / "lib-dynload")
                self.add_libraries_of(module)
        # Bytecode alone: half as many files to copy at each start of a pod.
        compileall.compile_dir(target, quiet=1, legacy=True)
        for path in target.rglob("*.py"):
            path.unlink()
        return self.add_program(sys.executable, "python/bin/python3")


def _output(*argv: Path | str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


if __name__ == "__main__":
    runtime = Bundle(Path(sys.argv[1]))
    runtime.add_entry(runtime.add_python(_DAEMON_EXTENSIONS), "python/start", _PASS_ENVIRONMENT)
    # The last three are what `pull` lists a workspace with. Commands have only `bin` on the PATH.
    for entry in ("bin/rg", "libexec/find", "libexec/xargs", "libexec/sha256sum"):
        name = Path(entry).name
        runtime.add_entry(runtime.add_program(f"/usr/bin/{name}", f"programs/{name}"), entry)
    runtime.add_program("/usr/bin/setpriv", "programs/setpriv")  # for an image that has no sudo
