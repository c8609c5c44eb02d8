"""Runs while an image is built from ours: fills /mirror with what the scenarios install.

Its folders are a pip index, an npm registry and an apt repository, for any static web server.
Argument: the URL at which they will be served.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

PIP = ["pytest==9.2.0", "setuptools==80.9.0"]
NPM = {"@vitejs/plugin-react": "6.3.1", "react": "19.3.1", "react-dom": "19.3.1", "vite": "8.4.6"}
# Debian keeps only the current version of a package.
APT = ["redis-server"]


def run(*argv, cwd=None):
    return subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def fill_pip(folder):
    run("pip", "download", "--only-binary=:all:", *PIP, cwd=folder)
    for wheel in list(folder.iterdir()):
        project = folder / wheel.name.partition("-")[0].lower().replace("_", "-")
        project.mkdir()
        wheel.rename(project / wheel.name)


def fill_npm(folder, url):
    (project := Path("/tmp/project")).mkdir()
    (project / "package.json").write_text(json.dumps({"dependencies": NPM}))
    run("npm", "install", "--ignore-scripts", "--no-audit", cwd=project)
    locked = json.loads((project / "package-lock.json").read_text())["packages"]
    # The lock also lists the builds for other platforms.
    files = [project / path / "package.json" for path in locked if path]
    manifests = [json.loads(file.read_text()) for file in files if file.exists()]
    wanted = [f"{manifest['name']}@{manifest['version']}" for manifest in manifests]
    tarballs = run("npm", "pack", "--silent", "--prefer-offline", *wanted, cwd=folder).split()
    listings = {}
    for manifest, tarball in zip(manifests, tarballs, strict=True):
        versions = listings.setdefault(manifest["name"], {})
        versions[manifest["version"]] = manifest | {"dist": {"tarball": f"{url}/npm/{tarball}"}}
    for name, versions in listings.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps({"name": name, "versions": versions}))


def fill_apt(folder):
    run("apt-get", "update")
    download = ("install", "-y", "--download-only", f"-oDir::Cache::archives={folder}")
    run("apt-get", *download, *APT)
    entries = [
        f"{run('dpkg-deb', '--field', deb)}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\n"
        f"SHA256: {hashlib.sha256(deb.read_bytes()).hexdigest()}\n"
        for deb in folder.glob("*.deb")
    ]
    (folder / "Packages").write_text("\n".join(entries))


if __name__ == "__main__":
    pip, npm, apt = folders = [Path("/mirror", name) for name in ("pip", "npm", "apt")]
    for folder in folders:
        folder.mkdir(parents=True)
    fill_pip(pip)
    fill_npm(npm, sys.argv[1])
    fill_apt(apt)
