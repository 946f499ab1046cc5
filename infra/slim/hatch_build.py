"""Builds the slim distribution from the full one's sources, which lie outside this folder."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_PACKAGES = ("spotting", "jobs/spotting_jobs")


class SharedSources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        # A source distribution holds its own copy.
        top = here if (here / "PKG-INFO").exists() else here.parents[1]
        if self.target_name == "sdist":
            build_data["force_include"] |= {str(top / name): name for name in (*_PACKAGES, "NOTICE")}
        else:
            build_data["force_include"] |= {str(top / name): Path(name).name for name in _PACKAGES}
            build_data["extra_metadata"][str(top / "NOTICE")] = "NOTICE"
