"""`python -m benchmarks [topic...]`: one table, with each target met or missed."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from benchmarks.figures import Figure
from pumptwin.cli.output import print_table


def topics() -> list[str]:
    """Found without importing them, since some load PyTorch."""
    folder = Path(__file__).parent
    names = [module.name for module in pkgutil.iter_modules([str(folder)])]
    return [name for name in names if "\ndef measure(" in (folder / f"{name}.py").read_text(encoding="utf-8")]


def cells(topic: str, figure: Figure) -> list[str]:
    if figure.measured is None:
        return [topic, figure.work, "", "", "NOT MEASURED", figure.detail]
    bounds = {"at least": figure.at_least, "at most": figure.at_most}
    target = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    verdict = "" if not target else "met" if figure.met else "MISSED"
    measured = f"{figure.measured:,.0f}" if abs(figure.measured) >= 100 else f"{figure.measured:.3g}"
    return [topic, figure.work, f"{measured} {figure.unit}", target, verdict, figure.detail]


def main() -> int:
    known = topics()
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Measure pumptwin against its peers."
    )
    parser.add_argument("topic", nargs="*", help=f"any of {', '.join(known)}; by default, all")
    chosen = parser.parse_args().topic or known
    if unknown := [topic for topic in chosen if topic not in known]:
        parser.error(f"there is no topic {unknown[0]}; choose from {', '.join(known)}")
    figures = []
    for topic in chosen:
        print(f"Measuring {topic}", file=sys.stderr, flush=True)
        figures += [(topic, figure) for figure in importlib.import_module(f"benchmarks.{topic}").measure()]
    absent = sum(figure.measured is None for _, figure in figures)
    missed = sum(not figure.met for _, figure in figures) - absent
    headers = ["Topic", "Work", "Measured", "Target", "", "Detail"]
    title = f"{len(figures) - absent} figures, {missed} missed"
    title += f"; {absent} not measured for want of data" if absent else ""
    print_table(title, headers, [cells(*entry) for entry in figures], left=len(headers))
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
