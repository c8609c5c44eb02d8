import uuid

import pytest

from noeta_sandbox.engines.docker.engine import LEDGER_LABEL
from noeta_sandbox.ledger.sqlite import SqliteLedger


@pytest.fixture
def ledger(state_dir):
    ledger = SqliteLedger(state_dir)
    yield ledger
    ledger.close()


@pytest.fixture
def containers(docker_engine, ledger):
    """Lists what the engine holds for this test's ledger."""
    filters = {"label": f"{LEDGER_LABEL}={ledger.id}"}
    return lambda: docker_engine.containers(all=True, filters=filters)


@pytest.fixture
def volume(docker_engine):
    name = docker_engine.create_volume(f"noeta-test-{uuid.uuid4().hex}")["Name"]
    yield name
    for container in docker_engine.containers(all=True, filters={"volume": name}):
        docker_engine.remove_container(container, force=True)
    docker_engine.remove_volume(name)
