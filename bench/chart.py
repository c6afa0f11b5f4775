"""A run's scores as one SVG: a row for each target, on a logarithmic scale of speed."""

import math
from xml.sax.saxutils import escape

from scores import Score, name_of

WIDTH, TOP, ROW = 820, 72, 24
LEFT, RIGHT = 390, 750  # Of the plot.
LOWEST, HIGHEST = -2, 4  # Powers of two. Ratios beyond them sit at the edge.
INK, FAINT, GRID, MET, MISSED = "#1f2328", "#656d76", "#e4e7eb", "#0969da", "#cf4a00"


def x_of(ratio: float) -> float:
    power = min(max(math.log2(ratio), LOWEST), HIGHEST)
    return round(LEFT + (power - LOWEST) / (HIGHEST - LOWEST) * (RIGHT - LEFT), 1)


def text(x: float, y: float, words: str, colour: str = INK, more: str = "") -> str:
    return f'<text x="{x}" y="{y + 4}" fill="{colour}"{more}>{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, colour: str, width: float = 1) -> str:
    return f'<path d="M{x} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def case_dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}" opacity=".3"/>'


def mean_dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="5.5" fill="{colour}" stroke="white"/>'


def legend(y: float) -> list[str]:
    return [
        case_dot(20, y, INK) + text(29, y, "a case", FAINT),
        upright(90, y - 7, y + 7, INK, 2) + text(98, y, "the target", FAINT),
        mean_dot(182, y, MET) + text(193, y, "geometric mean, target met", FAINT),
        mean_dot(386, y, MISSED) + text(397, y, "not met", FAINT),
    ]


def chart(device: str, scores: list[Score]) -> str:
    scores = [score for score in scores if score.ratios]
    bottom = TOP + ROW * len(scores) - ROW // 2
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 18, f"Fuseline's speed over its peers' on {device}", more=' font-weight="bold"'),
        *legend(40),
    ]
    for ratio in (2.0**power for power in range(LOWEST, HIGHEST + 1)):
        parts.append(upright(x_of(ratio), TOP - ROW // 2, bottom, FAINT if ratio == 1 else GRID))
        parts.append(text(x_of(ratio), bottom + 12, f"{ratio:g}x", FAINT, ' text-anchor="middle"'))
    for i, score in enumerate(scores):
        y, colour = TOP + ROW * i, MET if score.met else MISSED
        if i == 0 or score.title != scores[i - 1].title:
            parts.append(text(16, y, score.title))
        parts += [
            text(
                LEFT - 14, y, " or ".join(map(name_of, score.target)), FAINT, ' text-anchor="end"'
            ),
            *(case_dot(x_of(ratio), y, colour) for ratio in score.ratios.values()),
            upright(x_of(score.goal), y - 9, y + 9, INK, 2),
            mean_dot(x_of(score.mean), y, colour),
            text(WIDTH - 16, y, f"{score.mean:.2f}x", colour, ' text-anchor="end"'),
        ]
    size = f'width="{WIDTH}" height="{bottom + 30}" viewBox="0 0 {WIDTH} {bottom + 30}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="12"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *parts, "</svg>\n"]
    )
