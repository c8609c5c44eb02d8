"""Move a slider to a number with the keys that a person would use."""

import time

from ..view.targets import Element

# Large steps first. A slider answers to one pair of arrows or the other.
_KEY_PAIRS = (("PageUp", "PageDown"), ("ArrowRight", "ArrowLeft"), ("ArrowUp", "ArrowDown"))
_SECONDS = 12


async def slide(slider: Element, goal: float) -> None:
    """Gets as near as its steps and the time allow."""
    deadline = time.monotonic() + _SECONDS
    keyboard = slider.tab.page.keyboard
    now = await slider_value(slider)
    for more, less in _KEY_PAIRS:
        if now == goal:
            return
        await keyboard.press(more if goal > now else less)
        before, now = now, await slider_value(slider)
        if now == before:
            continue
        step = (now - before) * (1 if goal > before else -1)
        presses = round((goal - now) / step)
        for _ in range(abs(presses)):
            if time.monotonic() > deadline:
                return
            await keyboard.press(more if presses > 0 else less)
        now = await slider_value(slider)


async def slider_value(slider: Element) -> float:
    return float(await slider.world.call("sliderValue", slider.id))
