"""The files that a controller needs, gathered so that they can travel to a machine with another disk."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from plc_programs.readers.formats import read_source
from twin.errors import InputError

MAX_SHIPPED_BYTES = 500_000_000
OWN_PACKAGES = ("pumptwin", "controllers", "twin", "plc_programs", "gateway")


@cache
def code_digest() -> str:
    """Identifies every file of the installed packages, templates included, whatever the line endings."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    files = {
        file.relative_to(root).as_posix(): file
        for package in OWN_PACKAGES
        for file in (root / package).rglob("[!.]*")
        if file.parent.name != "__pycache__" and file.is_file()
    }
    for name in sorted(files):
        digest.update(name.encode() + files[name].read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def file_digest(path: Path) -> str:
    if path.is_dir():  # a log of several files
        return hashlib.sha256("".join(map(file_digest, sorted(path.iterdir()))).encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def _imported(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _module_files(root: Path, module: str) -> list[Path]:
    """The sources under `root` that importing `module` may run. A package comes whole."""
    for part in module.split("."):
        if (root / part / "__init__.py").is_file():
            return sorted((root / part).rglob("*.py"))
        if (root / f"{part}.py").is_file():
            return [root / f"{part}.py"]
        root /= part
    return []


def _with_neighbours(root: Path, files: list[Path]) -> list[Path]:
    for file in files:  # which grows
        for module in _imported(file):
            if module.partition(".")[0] not in OWN_PACKAGES:
                files += [found for found in _module_files(root, module) if found not in files]
    return files


@dataclass(eq=False)
class ControllerFiles:
    """Files by their place under a worker's scratch folder, which stands in for the study's folder."""

    home: Path
    files: dict[str, bytes] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)  # to import from
    digests: list[tuple[str, str]] = field(default_factory=list)

    def _place(self, root: Path) -> Path:
        if root.is_relative_to(self.home):
            return root.relative_to(self.home)
        return Path("outside", hashlib.sha256(bytes(root)).hexdigest()[:8])

    def add(self, file: Path, root: Path | None = None) -> str:
        root = root or file.parent
        name = (self._place(root.resolve()) / file.relative_to(root)).as_posix()
        self.digests.append((name, file_digest(file)))
        if file.stat().st_size + sum(map(len, self.files.values())) > MAX_SHIPPED_BYTES:
            raise InputError(f"{file}: a controller's files may take {MAX_SHIPPED_BYTES // 10**6} MB in all.")
        self.files[name] = file.read_bytes()
        return name

    def add_program(self, path: Path) -> str:
        """A PLC program, with the rest of its project. Returns its name on a worker."""
        files = read_source(path).files
        if len(files) == 1:
            return self.add(files[0])
        given = path.resolve() if path.resolve() in (files := tuple(map(Path.resolve, files))) else files[0]
        root = Path(os.path.commonpath(files))
        return {file: self.add(file, root) for file in files}[given]

    def add_module(self, module: str) -> str:
        """A user's module or .py file, with whatever it imports from beside it. Returns its name on a worker."""
        if module.endswith(".py"):
            root, files = (self.home / module).parent, [self.home / module]
            name = self.add(files[0])
        else:
            root, name = self._root_of(module), module
            if not (files := _module_files(root, module)):
                raise InputError(f"There is no module {module} in {root}.")
            if root.name in ("site-packages", "dist-packages") or module.partition(".")[0] in OWN_PACKAGES:
                self.digests += [
                    (file.name, file_digest(file)) for file in files
                ]  # workers install their own
                return name
        for file in _with_neighbours(root, files):
            self.add(file, root)
        self.roots.append(self._place(root.resolve()).as_posix())
        return name

    def _root_of(self, module: str) -> Path:
        top = module.partition(".")[0]
        spec = PathFinder.find_spec(top, [str(self.home), str(Path.cwd()), *sys.path])
        spec = spec or (importlib.util.find_spec(top) if top else None)
        if not spec:
            raise InputError(f"There is no module {top} beside the study file, and none is installed.")
        return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
