#!/usr/bin/env python3
"""Fails if modules of our crates import each other in a circle.

Modules with one parent are compared, and each stands for all the files in its folder.
A parent may share names with its own children.
"""

import re
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

CRATES = ["batch-core", "batch-io", "batch-macros", "batch-ops", "batch-sql"]
USE = re.compile(r"^\s*(?:pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![:\w$])\w+(?:::\w+)+")

Names = tuple[str, ...]


def paths_in(tree: str) -> list[str]:
    """`a::b` and `a::c` for `a::{b, c}`."""
    head, brace, inside = tree.strip().partition("{")
    if not brace:
        return [head] if head else []
    parts, depth = [""], 0
    for letter in inside[:-1]:
        depth += (letter == "{") - (letter == "}")
        if letter == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += letter
    return [head + path for part in parts for path in paths_in(part)]


class Crate:
    """Each module's imports, by the names that they bring in, and the other paths in its code."""

    def __init__(self, source: Path) -> None:
        self.imports: dict[Names, dict[str, Names]] = {}
        self.paths: dict[Names, list[Names]] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]")[0])
            self.imports[module] = {}
            for used in (path for tree in USE.findall(code) for path in paths_in(tree)):
                path, _, alias = used.partition(" as ")
                names = tuple(path.removesuffix("::self").split("::"))
                self.imports[module][alias or names[-1]] = names
            inline = INLINE_PATH.findall(USE.sub("", code))
            self.paths[module] = [*self.imports[module].values(), *(tuple(path.split("::")) for path in inline)]

    def home_of(self, path: Names, module: Names, depth: int = 0) -> Names:
        """The module that defines what a path names, through any re-exports. Another crate's item stays where it is."""
        if not path or depth > 20:
            return module
        first, rest = path[0], path[1:]
        relative = {"crate": (), "super": module[:-1], "self": module}
        if first in relative:
            return self.home_of(rest, relative[first], depth + 1)
        if (*module, first) in self.imports and (rest or first not in self.imports[module]):
            return self.home_of(rest, (*module, first), depth + 1)
        if first in self.imports[module]:
            return self.home_of(self.imports[module][first] + rest, module, depth + 1)
        return module

    def dependencies(self) -> dict[Names, set[Names]]:
        """For each module, the modules beside it that it uses."""
        found: dict[Names, set[Names]] = defaultdict(set)
        for module, paths in self.paths.items():
            for home in (self.home_of(path, module) for path in paths):
                differing = [level for level, (own, other) in enumerate(zip(module, home)) if own != other]
                if differing:
                    found[module[: differing[0] + 1]].add(home[: differing[0] + 1])
        return found


def main() -> None:
    for name in CRATES:
        dependencies = Crate(Path(__file__).parent.parent / name / "src").dependencies()
        if not dependencies:
            sys.exit(f"{name}: no imports were recognised")
        try:
            TopologicalSorter(dependencies).prepare()
        except CycleError as error:
            circle = " imports ".join("::".join(module) for module in reversed(error.args[1]))
            sys.exit(f"{name}: {circle}; move what both need into a module of its own")


if __name__ == "__main__":
    main()
