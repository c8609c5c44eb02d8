from noeta_sandbox.records.models import Artifact, Event

SHA = "ab" * 32
BLUEPRINT = {"image": "i", "memory": 1, "cpus": 1, "pids": 1, "shm_size": 1, "idle_timeout": 1}


def created(sandbox_id="sb-1", artifact=None, **sets):
    record = {
        "id": sandbox_id,
        "state": "active",
        "task_id": "task",
        "key": "the secret key",
        "engine": "engine",
        "wire": 1,
        "blueprint": BLUEPRINT,
        "spec_hash": "",
        "retain": 10,
        "keep_history": 10,
        "created_at": 0,
        "last_used_at": 0,
    }
    return Event(kind="created", sets=record | sets, artifact=artifact)


def artifact(name="sb-1.1"):
    return Artifact(id=name, sha256=SHA, size=3, created_at=0)
