"""Gathers the browser and all that it loads into one folder, which works in any other image."""

import shutil
import sysconfig
from pathlib import Path

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.image.bundle import Bundle

_SITE = Path(__file__).parents[2]
_CHROMIUM = Path("/usr/lib/chromium")
_EXTENSIONS = ("_asyncio", "_contextvars", "_hashlib", "_json", "_queue", "_typing")
# NSS opens these by name, so ldd does not list them. Without them the first HTTPS page is fatal.
_NSS_MODULES = ("libsoftokn3.so", "libfreebl3.so", "libfreeblpriv3.so", "libnssckbi.so")
# For debugging Vulkan, and 23 MiB.
_UNUSED_BY_CHROMIUM = ("libVkLayer_*", "libVkICD_mock*")


def _add_playwright(bundle: Bundle) -> None:
    bundle.add_python(_EXTENSIONS)
    _add_folder(bundle, _SITE, "site")
    bundle.add_program(_SITE / "playwright/driver/node", "site/playwright/driver/node")


def _add_chromium(bundle: Bundle) -> None:
    _add_folder(bundle, _CHROMIUM, "chromium", *_UNUSED_BY_CHROMIUM)
    for program in ("chromium-headless-shell", "chrome_crashpad_handler"):
        bundle.add_program(_CHROMIUM / program, f"chromium/{program}")
    for name in _NSS_MODULES:
        module = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), name)
        shutil.copy(module, bundle.libraries)
        bundle.add_libraries_of(module)


def _add_fonts(bundle: Bundle) -> None:
    """Debian's configuration still names the usual folders, so the image's own fonts count too."""
    fonts = shutil.copytree("/usr/share/fonts", bundle.root / "fonts")
    shutil.copytree("/etc/fonts", bundle.root / "fontconfig")
    (bundle.root / "fontconfig/conf.d/00-bundle.conf").write_text(
        f"<fontconfig><dir>{fonts}</dir></fontconfig>\n"
    )


def _add_folder(bundle: Bundle, source: Path, name: str, *ignored: str) -> None:
    copy = shutil.copytree(source, bundle.root / name, ignore=shutil.ignore_patterns(*ignored))
    for library in copy.rglob("*.so"):
        bundle.add_libraries_of(library)


if __name__ == "__main__":
    start = Path(wire.ADDED_BROWSER)
    browser = Bundle(start.parent)
    _add_playwright(browser)
    _add_chromium(browser)
    _add_fonts(browser)
    shutil.copy(Path(__file__).with_name("start_browser.sh"), start)
    start.chmod(0o755)
