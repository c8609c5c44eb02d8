"""What the SDK is given as a plugin: tools, the end of a fenced call, the rewind guard."""

from noeta.sdk import PluginBuilder

from noeta_sandbox.api.rewinds import guard_rewinds
from noeta_sandbox.integrations.noeta import PLUGIN_NAME, browser_pack, job_tools, vision
from noeta_sandbox.integrations.noeta.fencing import end_call

NAME = PLUGIN_NAME

plugin = PluginBuilder(NAME)
# After the SDK's own tools (100), which it replaces, and before the user's (900).
plugin.session_pack(job_tools.build_pack, name="sandbox-jobs", priority=101)
# Likewise after its browser tools (700).
plugin.session_pack(browser_pack.build_pack, name="sandbox-browser", priority=701)
plugin.session_pack(vision.build_pack, name="sandbox-vision", priority=701)
plugin.tool_result_transform(end_call, name="sandbox-fence")
# Here, since the SDK calls nothing of a plugin before it undoes a rewound turn's edits.
guard_rewinds()
