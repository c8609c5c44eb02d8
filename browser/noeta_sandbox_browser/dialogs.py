"""Answers alert, confirm and prompt at once, since an open one freezes its page."""

from playwright.async_api import Dialog, Error

from .debug import ignoring
from .notes import Notes
from .text import quote


class Dialogs:
    """Accepts each dialog, unless another answer was chosen for the next question."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self.reset()

    def reset(self) -> None:
        """An answer chosen for one page must not reach the next."""
        self.has_asked = False
        self.dismiss_next = False
        self.next_text: str | None = None

    async def answer(self, dialog: Dialog) -> None:
        dismiss, text = False, None
        if dialog.type in ("confirm", "prompt"):
            self.has_asked = True
            dismiss, self.dismiss_next = self.dismiss_next, False
        outcome = "dismissed" if dismiss else "accepted"
        if dialog.type == "prompt" and not dismiss:
            text = dialog.default_value if self.next_text is None else self.next_text
            self.next_text = None
            outcome += f" with {quote(text)}"
        self._notes.add(f"The page's {dialog.type} dialog {quote(dialog.message)} was {outcome}.")
        with ignoring(Error):  # The tab may have closed.
            await (dialog.dismiss() if dismiss else dialog.accept(text))
