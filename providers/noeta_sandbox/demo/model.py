"""A stand-in for a language model, which plays a script and so needs no API key."""

from collections.abc import Callable

from noeta.sdk import LLMRequest, LLMResponse, TextBlock, ToolResultBlock, ToolUseBlock

from noeta_sandbox.demo.script import DemoFailed, Script


class ScriptedModel:
    """Ends with `answer` or `failure` set: the SDK would bury an exception in its event log."""

    def __init__(self, script: Script, report: Callable[[str], None]) -> None:
        self._report = report
        self._calls = 0
        self.play(script)

    def play(self, script: Script) -> None:
        """For the next turn."""
        self._script = script
        self._last: ToolUseBlock | None = None
        self.answer: str | None = None
        self.failure: DemoFailed | None = None

    def complete(self, request: LLMRequest) -> LLMResponse:
        try:
            if self._last:
                tool, arguments = self._script.send(_output_of(self._last, request))
            else:
                tool, arguments = next(self._script)
        except StopIteration as finished:
            self.answer = finished.value
            return LLMResponse("end_turn", [TextBlock(finished.value)])
        except DemoFailed as failure:
            self.failure = failure
            return LLMResponse("end_turn", [TextBlock(str(failure))])
        shown = " ".join(f"{key}={value!r}" for key, value in arguments.items() if key != "content")
        self._report(f"{tool:<19}{shown}".rstrip())
        self._calls += 1
        self._last = ToolUseBlock(f"call-{self._calls}", tool, arguments)
        return LLMResponse("tool_use", [self._last])


def _output_of(call: ToolUseBlock, request: LLMRequest) -> str:
    result = next(
        block
        for message in request.messages
        for block in message.content
        if isinstance(block, ToolResultBlock) and block.call_id == call.call_id
    )
    if not result.success:
        raise DemoFailed(f"{call.tool_name} failed: {result.error}\n{result.output or ''}".rstrip())
    # The browser tools wrap their text.
    output = result.output["snapshot"] if isinstance(result.output, dict) else result.output
    return str(output or "")
