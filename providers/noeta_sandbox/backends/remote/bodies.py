"""A caller's arguments as the provisioner's documents."""

import os
from collections.abc import Mapping
from typing import TypeVar

from noeta.sdk import SandboxSpec
from pydantic import BaseModel, ValidationError

from noeta_sandbox.backends.remote import protocol
from noeta_sandbox.records.models import UNTAGGED, Tags
from noeta_sandbox.settings import explain
from noeta_sandbox.settings.outbound import USUAL, Outbound, Secret

ModelT = TypeVar("ModelT", bound=BaseModel)


def allocation(
    task_id: str,
    spec: SandboxSpec,
    resources: Mapping[str, object],
    checkpoint_id: str,
    tags: Tags,
    outbound: Outbound,
) -> protocol.Allocation:
    """Of the earliest kind that can say it, so that an older provisioner serves what it can."""
    body = checked(
        protocol.Allocation,
        task_id=task_id,
        image=spec.image or "",
        mounts=[
            {
                "source": _label(os.fspath(mount.source)),
                "target": os.fspath(mount.target),
                "mode": mount.mode,
                "kind": mount.kind,
            }
            for mount in spec.mounts
        ],
        resources={
            str(name): str(value) for name, value in {**resources, **spec.resources}.items()
        },
        env={str(name): str(value) for name, value in spec.env.items()},
        checkpoint=checkpoint_id or None,
    )
    tagged = dict(body) | tags.model_dump(include={"name", "labels", "asked"})
    if outbound != USUAL:
        secrets = {name: written(secret) for name, secret in outbound.secrets.items()}
        return checked(
            protocol.OutboundAllocation, **tagged, egress=outbound.egress, secrets=secrets
        )
    return body if tags == UNTAGGED else protocol.TaggedAllocation(**tagged)


def written(secret: Secret) -> dict[str, object]:
    return {"value": secret.value, "hosts": list(secret.hosts)}


def checked(model: type[ModelT], **values: object) -> ModelT:
    try:
        return model(**values)
    except ValidationError as error:
        raise explain(error, "argument", list(model.model_fields)) from error


def _label(path: str) -> str:
    """A folder's name need not be UTF-8, but JSON must."""
    return path.encode(errors="backslashreplace").decode()
