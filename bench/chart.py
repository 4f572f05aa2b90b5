"""The speeds of a run as an SVG chart: a line for each row and a mark for each peer on it."""

import math

from report import Result

WIDTH, LEFT, RIGHT, TOP, BOTTOM, LINE = 800, 150, 24, 64, 48, 20
TICKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
# Shapes differ as well as colours, for readers who cannot tell those apart.
MARKS = (
    '<path d="M0-6 6 0 0 6-6 0z" fill="#e69f00"/>',
    '<circle r="5.5" fill="#0072b2"/>',
    '<circle r="4" fill="none" stroke="#0072b2" stroke-width="1.5"/>',
    '<path d="M0-6 6 5H-6z" fill="#009e73"/>',
)


def position(speed: float) -> float:
    within = min(max(speed, TICKS[0]), TICKS[-1])
    return LEFT + (WIDTH - LEFT - RIGHT) * math.log(within / TICKS[0], TICKS[-1] / TICKS[0])


def placed(mark: str, x: float, y: float) -> str:
    return f'<g transform="translate({x:.1f} {y})">{mark}</g>'


def label(text: str, x: float, y: float, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}">{text}</text>'


def chart(results: list[Result], peers: list[str]) -> str:
    baseline, *others = peers
    marks = {peer: MARKS[i % len(MARKS)] for i, peer in enumerate(others)}
    shown = [result for result in results if any(map(result.speed, others))]
    bottom = TOP + LINE * len(shown)
    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    parts += [
        f'<rect y="{y}" width="{WIDTH}" height="{LINE}" fill="#f3f4f6"/>'
        for y in range(TOP, bottom, 2 * LINE)
    ]
    for tick in TICKS:
        x, colour = position(tick), "#666" if tick == 1 else "#d4d4d8"
        parts.append(f'<path d="M{x:.1f} {TOP}V{bottom}" stroke="{colour}"/>')
        parts += [label(f"{tick:g}×", x, y, "middle") for y in (TOP - 12, bottom + 12)]
    caption = f"speed as a fraction of {baseline}'s; further right is faster"
    parts.append(label(caption, (LEFT + WIDTH - RIGHT) / 2, bottom + 32, "middle"))

    x = LEFT
    for name, mark in marks.items():
        parts += [placed(mark, x, 20), label(name, x + 12, 20)]
        x += 48 + 7 * len(name)
    for i, result in enumerate(shown):
        y = TOP + LINE * i + LINE // 2
        parts.append(label(result.row.name, LEFT - 12, y, "end"))
        speeds = [(marks[peer], result.speed(peer)) for peer in others]
        parts += [placed(mark, position(speed), y) for mark, speed in speeds if speed]
    size = f'viewBox="0 0 {WIDTH} {bottom + BOTTOM}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
