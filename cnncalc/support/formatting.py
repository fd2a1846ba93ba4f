"""Formats numbers and lists for use in sentences."""

from collections.abc import Iterable, Sequence


def format_count(count: int, noun: str, plural_noun: str = "") -> str:
    if count != 1:
        noun = plural_noun or noun + "s"
    return f"{count:,} {noun}"


def format_list(items: Iterable[object], conjunction: str = "and") -> str:
    *head, last = map(str, items)
    if not head:
        return last
    return f"{', '.join(head)} {conjunction} {last}"


def format_abbreviated_list(names: Sequence[str]) -> str:
    """List up to four names, or else the first three and the count of the rest."""
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3:,} more"]
    return format_list(names)


def format_percent(part: int, total: int) -> str:
    """Format the ratio. Rounding never shows a nonzero `part` as 0%, or a proper part as 100%."""
    if part == total:
        return "100%"
    percentage = 100 * part / total
    if percentage < 0.05:
        return "<0.1%"
    return f"{min(percentage, 99.9):.1f}%"
