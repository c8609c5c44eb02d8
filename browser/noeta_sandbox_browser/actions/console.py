"""Read the console."""

from ..session import Session
from . import tool


@tool
async def console(session: Session) -> str:
    tab = session.tab
    await tab.await_response()
    await tab.answers_within(1)  # What was logged before now arrives before the answer.
    messages = await tab.console.read()
    for faults in (session.notes.exceptions, session.notes.requests, session.notes.errors):
        # Those of a page that has been left are not among the messages.
        earlier = [line for line in faults.take() if line not in messages]
        messages = "\n".join([*earlier, messages])
    return "\n".join(map(session.chromium.typed_passwords.hide_in_quotes, messages.split("\n")))
