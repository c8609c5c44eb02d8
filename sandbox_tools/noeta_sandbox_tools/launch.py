"""Starts one of the programs that run in a sandbox: `python3 -I -S launch.py PROGRAM [ARG...]`.

Those flags keep the agent's packages and variables out, so the import path is set here.
"""

import sys

_PROGRAMS = {
    "daemon": "noeta_sandbox_tools.server.start",
    "relay": "noeta_sandbox_tools.relay",
    "gate": "noeta_sandbox_tools.gate",
    "interceptor": "noeta_sandbox_tools.interceptor",
    "browser": "noeta_sandbox_browser",
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in _PROGRAMS:
        sys.exit(f"Expected one of {', '.join(_PROGRAMS)}. For another program, use --entrypoint.")
    import runpy

    sys.path.append(__file__.rsplit("/", 2)[0])
    runpy.run_module(_PROGRAMS[sys.argv.pop(1)], run_name="__main__")
