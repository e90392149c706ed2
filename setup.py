"""Folder X/ is installed as tpuline.X, so an install claims no name that users' own code has too."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import setup
from setuptools.command.build_py import build_py


def source_files() -> set[Path]:
    """The files that git tracks. In a source archive, or on a machine without git, all the files."""
    tracked = shutil.which("git") and subprocess.run(["git", "ls-files", "-z"], capture_output=True, text=True).stdout
    found = map(Path, tracked.split("\0")) if tracked else Path().glob("[!.]*/**/[!.]*")
    return {file for file in found if file.is_file() and file.suffix != ".pyc"}


class BuildPackage(build_py):
    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        """The package's folder is the checkout's root, where any other script may lie."""
        return [(package, module, f"{module}.py") for module in ("__init__", "__main__")]


files = source_files()
folders = {file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)} | {"examples", "requirements"}
# In the usual build/, a file that has since been moved or deleted would stay, and reach the next wheel.
with TemporaryDirectory() as build:
    setup(
        package_dir={"tpuline": "."},
        packages=["tpuline"],
        package_data={"tpuline": ["py.typed", *sorted(str(file) for file in files if file.parts[0] in folders)]},
        include_package_data=False,
        cmdclass={"build_py": BuildPackage},
        options={"build": {"build_base": build}},
    )
