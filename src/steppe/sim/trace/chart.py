"""A replay as an SVG picture: busy processors by queue above, and waiting jobs below."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape

import numpy as np

from steppe.model.base import NEVER, SECOND
from steppe.scheduler.nodedb.columns import Floats
from steppe.sim.trace.replay import Replay

_COLORS = ("#3572b0", "#e08a2e", "#3f9b62", "#c4514a", "#8465b5", "#2aa1a8", "#b9679c", "#8a8f98")
_LEFT, _WIDTH, _STEPS = 70, 860, 430
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def chart(replay: Replay, title: str) -> str:
    ended = [fate for fate in replay.fates.values() if fate.end_ns < NEVER]
    span_ns = max((fate.end_ns for fate in ended), default=0) or SECOND
    busy = _by_queue(replay, span_ns)
    waiting = _means([step for fate in ended for step in ((fate.submit_ns, 1), (fate.start_ns, -1))], span_ns)
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 520" font-family="sans-serif" font-size="12">',
        '<rect width="960" height="520" fill="#fff"/>',
        f'<text x="{_LEFT}" y="24" font-size="15" font-weight="bold">{escape(title)}</text>',
        *_legend(list(busy)),
        *_panel("Busy processors", list(busy.values()), _COLORS, replay.sizes.processors, top=80, height=240),
        *_panel("Waiting jobs", [waiting], _COLORS[-1:], max(1, int(np.ceil(waiting.max()))), top=360, height=110),
        *_time_axis(span_ns / SECOND),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _by_queue(replay: Replay, span_ns: int) -> dict[str, Floats]:
    steps: dict[str, list[tuple[int, int]]] = {}
    for time_ns, name, processors in replay.busy:
        steps.setdefault(name, []).append((time_ns, processors))
    series = {name: _means(each, span_ns) for name, each in steps.items()}
    largest = [name for name, _ in Counter({name: each.sum() for name, each in series.items()}).most_common()]
    if len(largest) <= len(_COLORS):
        return {name: series[name] for name in largest}
    shown, rest = largest[: len(_COLORS) - 1], largest[len(_COLORS) - 1 :]
    return {name: series[name] for name in shown} | {f"{len(rest)} others": np.sum([series[n] for n in rest], axis=0)}


def _means(steps: Sequence[tuple[int, int]], span_ns: int) -> Floats:
    """The mean of a step function in each slice of the span."""
    times, changes = np.array([(0, 0), *sorted(steps), (span_ns, 0)], float).T
    area = np.append(0, np.cumsum(np.cumsum(changes)[:-1] * np.diff(times)))
    means: Floats = np.diff(np.interp(np.linspace(0, span_ns, _STEPS + 1), times, area)) * _STEPS / span_ns
    return means


def _panel(
    label: str, layers: Sequence[Floats], colors: Sequence[str], most: int, *, top: int, height: int
) -> Iterator[str]:
    bottom = top + height
    yield f'<text x="{_LEFT}" y="{top - 8}" fill="#444">{label}</text>'
    for value in sorted({0, most // 2, most}):
        y = bottom - height * value / most
        yield f'<path d="M{_LEFT} {y:.1f}h{_WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 8}" y="{y + 4:.1f}" text-anchor="end" fill="#666">{value:,}</text>'
    for count in range(len(layers), 0, -1):  # the tallest first, for the others to cover
        heights = bottom - height * np.sum(layers[:count], axis=0) / most
        outline = "".join(f"V{y:.1f}h{_WIDTH / _STEPS:g}" for y in heights)
        yield f'<path d="M{_LEFT} {bottom}{outline}V{bottom}z" fill="{colors[count - 1]}"/>'


def _legend(names: Sequence[str]) -> Iterator[str]:
    x = _LEFT
    for name, color in zip(names, _COLORS, strict=False):
        yield f'<rect x="{x}" y="38" width="10" height="10" fill="{color}"/>'
        yield f'<text x="{x + 14}" y="47">{escape(name[-14:])}</text>'
        x += _WIDTH // len(_COLORS)


def _time_axis(span_s: float) -> Iterator[str]:
    unit, seconds = next((each for each in _UNITS if span_s >= 4 * each[1]), _UNITS[-1])
    for tick in range(5):
        x, value = _LEFT + _WIDTH * tick // 4, span_s / seconds * tick / 4
        yield f'<text x="{x}" y="488" text-anchor="middle" fill="#666">{value:.3g}</text>'
    yield f'<text x="{_LEFT + _WIDTH // 2}" y="508" text-anchor="middle" fill="#444">{unit.capitalize()}</text>'
