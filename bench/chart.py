"""Draws how many times as fast as Spring Batch each side is."""

import math
from html import escape

COLOURS = {"batch": "#c2410c", "best other framework": "#94a3b8"}
LEFT, WIDTH, ROW = 330, 380, 34


def svg(ratios: dict[str, tuple[float, float]]) -> str:
    """`ratios` has ours and the best other framework's, by workload. The scale is logarithmic."""
    lowest, most = 0.5, max(max(pair) for pair in ratios.values())
    parts = ['<text x="10" y="20" font-weight="bold">Times as fast as stock Spring Batch (log scale)</text>']
    parts += [f'<text x="{LEFT + 40 + 60 * index}" y="20" fill="{colour}">■ {name}</text>' for index, (name, colour) in enumerate(COLOURS.items())]
    for row, (title, pair) in enumerate(ratios.items()):
        top = 36 + row * ROW
        parts.append(f'<text x="{LEFT - 8}" y="{top + 17}" text-anchor="end">{escape(title)}</text>')
        for index, (ratio, colour) in enumerate(zip(pair, COLOURS.values())):
            length, y = max(1, WIDTH * math.log(ratio / lowest) / math.log(most / lowest)), top + 13 * index
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="12" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 5:.0f}" y="{y + 10}" font-size="11">{ratio:.1f}×</text>')
    size = f'width="{LEFT + WIDTH + 60}" height="{40 + ROW * len(ratios)}"'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1e293b">'
    return "\n".join([frame, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
