"""Run JavaScript in the page's own world, as its console would."""

import asyncio
import json
from typing import Any

from playwright.async_api import CDPSession, Error

from ..debug import ignoring
from ..errors import BrowserError
from ..page.world import script as our_script
from ..session import Session
from ..text import quote
from . import tool

_SECONDS = 25
# Even if each must be escaped, they fit into the 8 MiB of a reply.
_MAX_CHARACTERS = 1_000_000
_TOO_LONG = f"The value is over {_MAX_CHARACTERS:,} characters of JSON. Return a part of it."
_GROUP = "evaluated"


@tool
async def evaluate(session: Session, script: str) -> str:
    await session.tab.await_response()
    cdp = session.tab.cdp
    try:
        value = await asyncio.wait_for(_value_of(cdp, script.strip()), _SECONDS)
    except TimeoutError:
        raise BrowserError(
            f"The script gave no value in {_SECONDS} s, and may still be running. Have it keep "
            "its result in a variable, and ask for that later."
        ) from None
    except Error as error:
        raise BrowserError(
            "The script gave no value: the page went away, or its promise can never settle. "
            "Extract to see where the page is."
        ) from error
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if len(text) > _MAX_CHARACTERS:
        raise BrowserError(_TOO_LONG)
    return text


async def _value_of(cdp: CDPSession, script: str) -> object:
    is_object_literal = script.startswith("{") and script.endswith("}")
    await cdp.send("Runtime.releaseObjectGroup", {"objectGroup": _GROUP})  # The last script's.
    reply = await cdp.send(
        "Runtime.evaluate",
        {
            "expression": f"({script})" if is_object_literal else script,
            # Allows `await`, and a `const` that an earlier script has declared too.
            "replMode": True,
            "awaitPromise": True,
            "userGesture": True,
            "objectGroup": _GROUP,
        },
    )
    result = _result(reply)
    if result["type"] == "bigint":
        raise BrowserError("A BigInt is not JSON. Return it as a string.")
    if "objectId" not in result:
        return 0 if result.get("unserializableValue") == "-0" else result.get("value")
    reply = await cdp.send(
        "Runtime.callFunctionOn",
        {
            "objectId": result["objectId"],
            "functionDeclaration": our_script("evaluated"),
            "arguments": [{"value": _MAX_CHARACTERS}],
            "awaitPromise": True,
            "userGesture": True,
            "objectGroup": _GROUP,
        },
    )
    text = _result(reply).get("value", "")
    if text is None:
        raise BrowserError(_TOO_LONG)
    with ignoring(TypeError, ValueError, RecursionError):
        return json.loads(text)
    raise BrowserError(
        "The value is nested too deeply, or the page has replaced JSON.stringify. Return a string."
    )


def _result(reply: dict[str, Any]) -> Any:
    if "exceptionDetails" not in reply:
        return reply["result"]
    thrown = reply["exceptionDetails"].get("exception", {})
    said = str(thrown.get("description", thrown.get("value", "undefined")))
    hint = " Leave out `return`, or give a function." if "Illegal return" in said else ""
    raise BrowserError(f"The script failed: {quote(said, 1000)}.{hint}")
