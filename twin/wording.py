"""Numbers as people read them, on the terminal and in pages. Nothing that happened is rounded to nothing."""

from collections.abc import Iterable


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == 0 else f"{value:.3g}"


def money(value: float, currency: str | None) -> str:
    return f"{amount(value)} {currency}" if currency else amount(value)


def headed(heading: str, currency: str | None) -> str:
    """The heading of a column or a chart of costs."""
    return f"{heading}, {currency}" if currency else heading


def period(duration_s: float) -> str:
    units = (("y", 365 * 86_400), ("d", 86_400), ("h", 3600), ("min", 60))
    unit, size = next((pair for pair in units if duration_s >= 2 * pair[1]), ("s", 1))
    return f"{round(duration_s / size, 1) or round(duration_s, 3):,g} {unit}"


def percent(share: float, decimals: int = 1) -> str:
    """For a share that is a harm, or lacks one: only none is 0%, and only all is 100%."""
    least = 0.01 / 10**decimals
    if 0 < share < least / 2:
        return f"under {least:.{decimals}%}"
    return f"over {1 - least:.{decimals}%}" if 1 - least / 2 <= share < 1 - 1e-9 else f"{share:.{decimals}%}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    """As "a, b and c", or "a, b, c and 9 more"."""
    shown = list(names)
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
