"""A row of the table that the serving benchmark prints."""

from dataclasses import dataclass


@dataclass
class Row:
    """A figure that should be `at_least` or `at_most` its target."""

    name: str
    figure: float
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        target, met = "", ""
        if self.at_least is not None:
            target, met = f"≥ {self.at_least:g}", "yes" if self.figure >= self.at_least else "no"
        if self.at_most is not None:
            target, met = f"≤ {self.at_most:g}", "yes" if self.figure <= self.at_most else "no"
        return f"| {self.name} | {target} | **{self.figure:.3g}** | {self.detail} | {met} |"


def rates(name: str, ours: float, theirs: float, at_least: float | None = None) -> Row:
    return Row(name, ours / theirs, f"{ours:,.0f} and {theirs:,.0f} a second", at_least=at_least)


def times(name: str, ours: float, theirs: float, at_most: float | None = None) -> Row:
    return Row(name, ours / theirs, f"{ours:.3g} and {theirs:.3g} ms", at_most=at_most)
