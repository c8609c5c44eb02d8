"""Failures whose message is written for the model."""


class BrowserError(Exception):
    """A call that could not be carried out. The message names the cause and the remedy."""


class ElementError(BrowserError):
    """An element cannot be acted on. The message continues "Element [N] ..."."""


class DocumentGoneError(ElementError):
    """The document that was spoken to has been replaced or closed."""

    def __init__(self) -> None:
        super().__init__(
            "is from a page that is no longer open. Extract again for current numbers."
        )
