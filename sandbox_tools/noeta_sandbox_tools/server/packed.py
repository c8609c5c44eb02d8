"""The bytecode of all that the daemon loads at its start, in one file that the image's build makes.

Finding and opening some 150 files in a new container is a fifth of that load.
"""

import marshal
import sys
from _frozen_importlib import ModuleSpec  # `importlib.machinery` would load more than this saves
from types import ModuleType

_FILE = f"{__file__}.packed"
# Bytecode from before an upgrade of Python must not meet the modules from after it.
_PYTHON = sys.version, sys.prefix

#: By name: the file, a package's folders, and the code.
_Modules = dict[str, tuple[str, list[str] | None, bytes]]


def write() -> None:
    """Packs what this process has loaded."""
    modules: _Modules = {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if spec and spec.name == name and spec.has_location and spec.origin[-3:] != ".so":
            code = marshal.dumps(spec.loader.get_code(name))
            modules[name] = spec.origin, spec.submodule_search_locations, code
    with open(_FILE, "wb") as file:
        marshal.dump((_PYTHON, modules), file)


class Packed:
    """Serves imports within its block. What is not in the file is found as usual."""

    def __enter__(self) -> None:
        self._modules = _read()
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        self._modules = {}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = ModuleSpec(name, self, origin=self._modules[name][0])  # type: ignore[arg-type]
        spec.submodule_search_locations, spec.has_location = self._modules[name][1], True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self._modules.pop(module.__name__)[2]), vars(module))


def _read() -> _Modules:
    try:
        with open(_FILE, "rb") as file:
            python, modules = marshal.loads(file.read())
    except FileNotFoundError:  # outside an image
        return {}
    return dict(modules) if python == _PYTHON else {}
