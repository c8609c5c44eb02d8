"""One module for each thing the model can do. `tools.TOOLS` gives them their names."""

from collections.abc import Callable, Coroutine
from typing import Any

Action = Callable[..., Coroutine[Any, Any, str | bytes]]

TOOLS: dict[str, Action] = {}


def tool(action: Action) -> Action:
    """Offers it as `browser_` and its name. It takes the session, and then the tool's arguments."""
    TOOLS[f"browser_{action.__name__}"] = action
    return action
