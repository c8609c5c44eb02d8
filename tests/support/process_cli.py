"""`noeta-sandbox`, with the process engine in Docker's place."""

import sys
from pathlib import Path

PROGRAM = [sys.executable, __file__]

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])
    import noeta_sandbox
    from noeta_sandbox.cli import main
    from tests.support.process_engine import ProcessProvider

    noeta_sandbox.DockerProvider = ProcessProvider
    main(prog_name="noeta-sandbox")
