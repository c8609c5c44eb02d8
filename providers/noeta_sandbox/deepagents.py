"""A sandbox as the backend of LangChain's Deep Agents. It needs the extra `deepagents`."""

from noeta_sandbox.integrations.extras import needing

with needing("deepagents"):
    from noeta_sandbox.integrations.deepagents import NoetaSandbox

__all__ = ["NoetaSandbox"]
