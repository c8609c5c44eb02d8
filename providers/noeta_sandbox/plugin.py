"""The Noeta plugin `noeta-sandbox`: `load_plugins(modules=["noeta_sandbox.plugin"])`."""

from noeta_sandbox.integrations.noeta.plugin import NAME, plugin

__all__ = ["NAME", "plugin"]
