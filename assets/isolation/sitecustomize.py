"""Has Python import from an isolated copy whatever it would find in the project itself.

Without bubblewrap a copy lies at another path, and an editable install would else test the original.
reyn puts this file on PYTHONPATH for the commands of such a copy.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

PROJECT = os.path.join(os.environ.get("REYN_PROJECT", "\0"), "")
COPY = os.path.join(os.environ.get("REYN_COPY", "\0"), "")


def in_copy(path: str) -> str:
    """What the copy shares with the project, such as an environment, stays where it is."""
    real = os.path.join(os.path.realpath(path), "")
    if not real.startswith(PROJECT) or real.startswith(COPY):
        return path
    moved = (COPY + real[len(PROJECT) :]).rstrip(os.sep)
    return path if os.path.join(os.path.realpath(moved), "") == real else moved


class Finder:
    """Corrects the other finders, as some editable installs bring their own."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for finder in sys.meta_path:
            if isinstance(finder, Finder) or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            folders = spec.submodule_search_locations
            if spec.has_location and spec.origin and in_copy(spec.origin) != spec.origin:
                moved = None if folders is None else [in_copy(folder) for folder in folders]
                return importlib.util.spec_from_file_location(
                    name, in_copy(spec.origin), submodule_search_locations=moved
                )
            if isinstance(folders, list):
                folders[:] = [in_copy(folder) for folder in folders]
            return spec
        return None


def run_hidden_hook() -> None:
    """This file hides any other of its name, such as a distribution's."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.path[:] = [in_copy(folder) for folder in sys.path]
sys.meta_path.insert(0, Finder())
run_hidden_hook()
