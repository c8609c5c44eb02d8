"""The classes of Inspect's sandbox type "noeta". They need the extra `inspect`."""

from noeta_sandbox.integrations.extras import needing

with needing("inspect"):
    from noeta_sandbox.integrations.inspect_ai.config import NoetaConfig
    from noeta_sandbox.integrations.inspect_ai.environment import NoetaEnvironment

__all__ = ["NoetaConfig", "NoetaEnvironment"]
