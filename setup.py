"""Puts the recipes in the wheel. The metadata is in pyproject.toml."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithRecipes(build_py):
    """`configs` is outside the package, where package-data cannot reach."""

    def run(self) -> None:
        super().run()
        self.copy_tree("configs", f"{self.build_lib}/wayfare/configs")


setup(cmdclass={"build_py": BuildWithRecipes})
