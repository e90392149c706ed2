"""Folder X/ is installed as tpuline.X, so an install claims no name that users' own code has too."""

from pathlib import Path

from setuptools import setup

folders = [file.parent.name for file in Path(__file__).parent.glob("*/__init__.py")] + ["examples", "requirements"]
setup(
    package_dir={"tpuline": "."},
    packages=["tpuline"],
    package_data={"tpuline": ["py.typed", *(f"{folder}/**/*" for folder in sorted(folders))]},
    exclude_package_data={"tpuline": ["*.pyc"]},
)
