"""What the pseudo-elements do. `view.snapshot` decides which are offered."""

from typing import assert_never

from ..errors import BrowserError, DocumentGoneError, ElementError
from ..files import upload_paths
from ..session import Session
from ..text import exact
from ..view.targets import PseudoElement

_MAX_CLIPBOARD = 20_000


async def click_pseudo_element(session: Session, target: PseudoElement) -> str:
    tab = target.tab
    match target.kind:
        case "part":
            pager = await session.pager()
            if target.part >= len(pager.starts):
                raise ElementError("leads to a part that is no longer there. Extract again.")
            pager.current = target.part
            return "turned to that part of the page. Extract to read it."
        case "back":
            async with session.acting():
                history = await tab.cdp.send("Page.getNavigationHistory")
                entry = history["entries"][max(history["currentIndex"] - 1, 0)]
                await tab.cdp.send("Page.navigateToHistoryEntry", {"entryId": entry["id"]})
            return "went back."
        case "switch":
            await session.switch_to(tab)
            return f"switched to the tab with {tab.url}"
        case "close":
            await session.close_tab(tab)
            await session.tidy_tabs()
            return f"closed the tab. Now at {session.tab.url}"
        case "escape":
            async with session.acting():
                await tab.page.keyboard.press("Escape")
            return "pressed Escape."
        case "dialog":
            session.dialogs.dismiss_next = True
            return "the next confirm or prompt will be dismissed."
        case "chooser":
            raise ElementError("is a file chooser. Type the path of a workspace file into it.")
        case "login":
            raise ElementError("asks for a login. Type user:password into it.")
        case "clipboard":
            text = await (await tab.world()).call("clipboardText")
            line = f"the clipboard holds {exact(text or '', _MAX_CLIPBOARD)}."
            return session.chromium.typed_passwords.hide_in_quotes(line)
        case _:
            assert_never(target.kind)


async def fill_pseudo_element(session: Session, target: PseudoElement, value: str) -> str:
    if target.kind == "dialog":
        session.dialogs.dismiss_next, session.dialogs.next_text = False, value
        return "the next prompt will get this answer."
    if target.kind == "login":
        return await _log_in(session, target, value)
    if target.kind != "chooser":
        raise ElementError("takes no text. Click it instead.")
    if (chooser := session.file_chooser) is None:
        raise DocumentGoneError
    paths = upload_paths(session.workspace, value, multiple=chooser.is_multiple())
    async with session.acting():
        session.file_chooser = None
        await chooser.set_files(paths)
    return f"chose {', '.join(paths)}."


async def _log_in(session: Session, target: PseudoElement, value: str) -> str:
    user, colon, password = value.partition(":")
    if not colon:
        raise ElementError("takes a user's name and a password, with a colon between them.")
    passwords, tab = session.chromium.passwords, target.tab
    await passwords.give(tab, target.origin, user, password)
    async with session.acting():
        await tab.cdp.send("Page.reload")
    if passwords.wanted.get(tab) == target.origin:
        raise BrowserError(f"{target.origin} refused that login. Extract, and type another.")
    return "reloaded the page with that login."
