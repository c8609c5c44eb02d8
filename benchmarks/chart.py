"""The ratios that have a target, as one SVG: a bar for each, and a tick at its target."""

import math
import statistics
from html import escape

from benchmarks.report import milliseconds

_WIDTH, _TOP, _ROW = 880, 84, 36
_LEFT, _RIGHT = 320, 740
# It brings its own background, since a page's theme need not be the system's.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff; stroke: #d1d9e0 } .grid { stroke: #d1d9e0 }
.title { font-size: 16px; font-weight: 600 } .note { font-size: 11.5px; fill: #59636e }
.met { fill: #2f81d6 } .missed { fill: #d9730d } .target { stroke: #1f2328; stroke-width: 2 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .target { stroke: #f0f6fc }
  .page { fill: #0d1117; stroke: #3d444d } .grid { stroke: #3d444d }
}
"""


def draw(ratios):
    most = math.ceil(2 * max(max(row.value, row.target) for row in ratios)) / 2
    bottom = _TOP + _ROW * len(ratios)
    height = bottom + 32

    def x_of(value):
        return round(_LEFT + (_RIGHT - _LEFT) * value / most, 1)

    title = "Our median time, as a multiple of the baseline's"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}"'
        f' width="{_WIDTH}" role="img">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{_WIDTH - 1}" height="{height - 1}" rx="6"/>',
        _text(20, 32, title, "title"),
        _text(20, 52, "Shorter is faster. The tick marks the target.", "note"),
    ]
    step = 0.5 * math.ceil(most / 4)
    for value in (step * n for n in range(int(most / step) + 1)):
        parts.append(_line(x_of(value), _TOP - 6, bottom, "grid"))
        parts.append(_text(x_of(value), bottom + 17, f"{value:g}x", "note", "middle"))
    for number, row in enumerate(ratios):
        parts += _bar(row, _TOP + _ROW * number, x_of)
    return "\n".join([*parts, "</svg>", ""])


def _bar(row, top, x_of):
    verdict = "met" if row.value <= row.target else "missed"
    ours, theirs = (milliseconds(statistics.median(side)) for side in (row.ours, row.theirs))
    width = round(x_of(row.value) - _LEFT, 1)
    return [
        _text(20, top + 12, f"{row.measure}: {ours} ms"),
        _text(20, top + 26, f"against {row.baseline}: {theirs} ms", "note"),
        f'<rect class="{verdict}" x="{_LEFT}" y="{top + 7}" width="{width}" height="16"/>',
        _line(x_of(row.target), top + 3, top + 27, "target"),
        _text(_WIDTH - 20, top + 12, row.multiple, anchor="end"),
        _text(_WIDTH - 20, top + 26, f"target {row.target:g}x, {verdict}", "note", "end"),
    ]


def _text(x, y, words, kind="", anchor="start"):
    words = escape(words.replace("`", ""))
    return f'<text class="{kind}" x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'


def _line(x, top, bottom, kind):
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'
