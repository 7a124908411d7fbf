"""A user's own module may bear the name of one of our packages, and Python then finds theirs first."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


def _refuse(packages: Sequence[str]) -> None:
    for name in packages:
        spec, ours = find_spec(name), Path(__file__).parents[1] / name / "__init__.py"
        if spec and spec.origin and not Path(spec.origin).samefile(ours):
            raise ImportError(
                f"{spec.origin} hides pumptwin's own package `{name}`. Rename yours, as to my_{name}.",
                name=name,
            ) from None


@contextmanager
def naming_clashes() -> Iterator[None]:
    """Around an import of ours. A clash with a package that only some commands need waits until it matters."""
    _refuse(["twin", "controllers"])
    try:
        yield
    except ImportError:
        _refuse(["gateway", "plc_programs"])
        raise
