"""The API's routes. `Door` has checked the token and the size of a request before they see it.

They are built without a backend. All that one can reach is its `call`, which is its tenant's.
"""

from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from noeta_sandbox.backends.base import ON_REQUEST, Reverted
from noeta_sandbox.backends.remote import protocol
from noeta_sandbox.backends.remote.failures import Failure
from noeta_sandbox.backends.remote.protocol import Grant
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.provisioner.call import UNAUDITED, Call, Threads
from noeta_sandbox.provisioner.replies import refusal
from noeta_sandbox.views import (
    Checkpoint,
    Diff,
    HistoryEntry,
    Inspection,
    Reaped,
    Refusal,
    SandboxInfo,
)

# For each tenant.
_THREADS = 128
_MAX_FAULTS = 5
_DESCRIPTION = """Makes and manages sandboxes. A sandbox itself is at `/sandboxes/{sandbox_id}`,
which is a `base_url` for the Noeta SDK's adapters and is opened by that sandbox's key alone."""


async def _sandbox_id(sandbox_id: str) -> str:
    return protocol.checked_sandbox_id(sandbox_id)


async def _call(http: Request) -> Call:
    return Call(http, http.app.state.threads)


async def _renewal(http: Request) -> Call:
    """Not behind the allocations that it speaks for, which may fill all of its tenant's threads."""
    return Call(http, http.app.state.renewing)


SandboxId = Annotated[str, Depends(_sandbox_id)]
Caller = Annotated[Call, Depends(_call)]
Renewer = Annotated[Call, Depends(_renewal)]


def build_api() -> FastAPI:
    app = FastAPI(
        title="noeta-sandbox provisioner",
        description=_DESCRIPTION,
        version=version("noeta-sandbox"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={
            SandboxError: _refused,
            RequestValidationError: _invalid,
            HTTPException: _unroutable,
        },
    )
    app.include_router(_routes())
    app.state.threads, app.state.renewing = Threads(_THREADS), Threads(_THREADS)
    return app


def _routes() -> APIRouter:
    failure = {"model": Failure, "description": "An error of `noeta_sandbox.errors`."}
    router = APIRouter(
        prefix=protocol.API,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={"4XX": failure, "5XX": failure},
        generate_unique_id_function=lambda route: route.name,
    )

    @router.post("/sandboxes", status_code=201)
    async def allocate(call: Caller, request: protocol.Allocation) -> Grant:
        """A fresh, running sandbox. Each request makes another."""
        return await call.run(call.service.allocate, request)

    @router.put("/allocations/{request_id}", name="allocate", operation_id="allocate_once")
    async def allocate_once(
        call: Caller, request_id: protocol.RequestId, request: protocol.Allocation
    ) -> Grant:
        """As `allocate`, under a random id of yours, so that a repeat gets the same sandbox.

        Confirm it once it is filled. Until then it cannot be attached to, and is soon reaped.
        """
        return await call.run(call.service.allocate, request, request_id)

    @router.put("/allocations/{request_id}/tagged", name="allocate", operation_id="allocate_tagged")
    async def allocate_tagged(
        call: Caller, request_id: protocol.RequestId, request: protocol.TaggedAllocation
    ) -> Grant:
        """As `allocate_once`, with a name or labels. A name that is taken is a 409."""
        return await call.run(call.service.allocate, request, request_id)

    @router.put(
        "/allocations/{request_id}/outbound", name="allocate", operation_id="allocate_outbound"
    )
    async def allocate_outbound(
        call: Caller, request_id: protocol.RequestId, request: protocol.OutboundAllocation
    ) -> Grant:
        """As `allocate_tagged`, with secrets or an `egress` of its own."""
        return await call.run(call.service.allocate, request, request_id)

    @router.put("/allocations/{request_id}/lazy", name="allocate", operation_id="allocate_lazy")
    async def allocate_lazy(
        call: Caller, request_id: protocol.RequestId, request: protocol.LazyAllocation
    ) -> protocol.Promise:
        """As `allocate_outbound`, but it answers before the start, for which calls then wait.

        With a name or a checkpoint it is `allocate_outbound`.
        """
        return await call.run(call.service.promise, request, request_id)

    @router.put("/allocations/{request_id}/fork")
    async def fork(call: Caller, request_id: protocol.RequestId, request: protocol.Fork) -> Grant:
        """As `allocate_once`, in the shape of another sandbox and with its files."""
        return await call.run(call.service.fork, request, request_id)

    @router.post("/names/lookup", openapi_extra=UNAUDITED)
    async def look_up(call: Caller, request: protocol.Lookup) -> protocol.Found:
        """The sandbox that has the name, if any."""
        return protocol.Found(holder=await call.run(call.own.holder, request.name))

    @router.post("/names/renew", status_code=204, openapi_extra=UNAUDITED)
    async def renew(call: Renewer, request: protocol.Renewal) -> None:
        """Send it every few seconds until you confirm, or another caller may take the name."""
        await call.run(call.own.renew, request.name, request.request_id)

    @router.delete("/allocations/{request_id}", status_code=204)
    async def undo_allocation(
        call: Caller, request_id: protocol.RequestId, task_id: protocol.Name
    ) -> None:
        """Destroys what that request made, unless it was confirmed."""
        await call.run(call.service.undo_allocation, request_id, task_id)

    @router.post("/sandboxes/{sandbox_id}/confirm", status_code=204)
    async def confirm(call: Caller, name: SandboxId) -> None:
        await call.run(call.own.confirm, name)

    @router.get("/sandboxes")
    async def list_sandboxes(call: Caller, only: str = "") -> list[SandboxInfo]:
        """Every sandbox that is not destroyed, oldest first, or `only` the one with this id."""
        if only:
            return [found] if (found := await call.run(call.own.info, only)) else []
        return await call.run(call.own.list)

    @router.post("/search", openapi_extra=UNAUDITED)
    async def search(call: Caller, request: protocol.Search) -> list[SandboxInfo]:
        """The sandboxes that have all of these labels."""
        return await call.run(call.own.list, request.labels)

    @router.post("/sandboxes/{sandbox_id}/attach")
    async def attach(call: Caller, name: SandboxId) -> Grant:
        """Wakes the sandbox. One that is gone is never replaced."""
        return await call.run(call.service.attach, name)

    @router.get("/sandboxes/{sandbox_id}/key")
    async def key(call: Caller, name: SandboxId) -> Grant:
        """Neither wakes the sandbox nor counts as a use of it."""
        return await call.run(call.service.grant, name)

    @router.post("/sandboxes/{sandbox_id}/stop", status_code=204)
    async def stop(call: Caller, name: SandboxId) -> None:
        """Ends its processes now, even if it is in use. It wakes at the next call."""
        await call.run(call.own.stop, name)

    @router.delete("/sandboxes/{sandbox_id}", status_code=204)
    async def destroy(
        call: Caller,
        name: SandboxId,
        reason: Annotated[str, Query(max_length=1000)] = ON_REQUEST,
    ) -> None:
        await call.run(call.own.destroy, name, reason)

    @router.get("/sandboxes/{sandbox_id}/history")
    async def history(call: Caller, name: SandboxId) -> list[HistoryEntry]:
        return await call.run(call.own.history, name)

    @router.get("/sandboxes/{sandbox_id}/logs")
    async def logs(
        call: Caller, name: SandboxId, lines: Annotated[int, Query(ge=0, le=1_000_000)] = 200
    ) -> protocol.Log:
        """The end of the daemon's own log."""
        return protocol.Log(text=await call.run(call.own.logs, name, lines))

    @router.get("/sandboxes/{sandbox_id}/inspection")
    async def inspect(call: Caller, name: SandboxId) -> Inspection:
        """Neither wakes the sandbox nor counts as a use of it."""
        return await call.run(call.own.inspect, name)

    @router.put("/sandboxes/{sandbox_id}/egress", status_code=204)
    async def set_egress(call: Caller, name: SandboxId, request: protocol.NewEgress) -> None:
        """Within what the operator allows."""
        await call.run(call.service.set_egress, name, request)

    @router.put("/sandboxes/{sandbox_id}/secret", status_code=204)
    async def set_secret(call: Caller, name: SandboxId, request: protocol.NewSecret) -> None:
        await call.run(call.service.set_secret, name, request)

    @router.get("/sandboxes/{sandbox_id}/refusals")
    async def refusals(call: Caller, name: SandboxId) -> list[Refusal]:
        """What its egress proxy has refused."""
        return await call.run(call.own.refusals, name)

    @router.post("/sandboxes/{sandbox_id}/previews", status_code=201)
    async def preview(
        call: Caller, name: SandboxId, request: protocol.NewPreview, http: Request
    ) -> protocol.Preview:
        """A link to one port, which needs no token."""
        arguments = name, request.port, request.seconds, str(http.base_url)
        return protocol.Preview(url=await call.run(call.own.preview, *arguments))

    @router.post("/sandboxes/{sandbox_id}/previews/revoke", status_code=204)
    async def revoke_previews(call: Caller, name: SandboxId, request: protocol.Revocation) -> None:
        await call.run(call.own.revoke_previews, name, request.port)

    @router.post("/sandboxes/{sandbox_id}/checkpoints", status_code=201)
    async def checkpoint(
        call: Caller, name: SandboxId, request: protocol.NewCheckpoint
    ) -> Checkpoint:
        return await call.run(call.service.checkpoint, name, request)

    @router.get("/sandboxes/{sandbox_id}/checkpoints")
    async def checkpoints(call: Caller, name: SandboxId) -> list[Checkpoint]:
        return await call.run(call.own.checkpoints, name)

    @router.post("/sandboxes/{sandbox_id}/restore")
    async def restore(call: Caller, name: SandboxId, request: protocol.Restoration) -> Checkpoint:
        """Returns a new checkpoint of what it replaced."""
        return await call.run(call.service.restore, name, request.checkpoint)

    @router.post("/sandboxes/{sandbox_id}/revert")
    async def revert(call: Caller, name: SandboxId, request: protocol.Reversion) -> Reverted:
        """Undoes what changed within the steps, and keeps what changed outside of them."""
        return await call.run(call.service.revert, name, request)

    @router.post("/sandboxes/{sandbox_id}/diff", openapi_extra=UNAUDITED)
    async def diff(call: Caller, name: SandboxId, request: protocol.Comparison) -> Diff:
        """Paths and links' targets are percent-encoded, both ways."""
        return await call.run(call.service.diff, name, request)

    @router.get("/checkpoints/{checkpoint_id}/tar", response_class=StreamingResponse)
    async def export_checkpoint(call: Caller, checkpoint_id: str) -> StreamingResponse:
        """A tar. A fault that is found on the way breaks the connection off."""
        pieces = await call.run(call.service.export_checkpoint, checkpoint_id)
        return StreamingResponse(call.stream(pieces), media_type="application/x-tar")

    @router.delete("/checkpoints/{checkpoint_id}", status_code=204)
    async def delete_checkpoint(call: Caller, checkpoint_id: str) -> None:
        await call.run(call.own.delete_checkpoint, checkpoint_id)

    @router.post("/sandboxes/{sandbox_id}/checkpoints/delete", status_code=204)
    async def delete_checkpoints(call: Caller, name: SandboxId, request: protocol.Deletion) -> None:
        """Several at once. Those that the sandbox does not have are passed over."""
        await call.run(call.own.delete_checkpoints, name, request.checkpoints)

    @router.post("/release", status_code=204)
    async def release(call: Caller, request: protocol.Release) -> None:
        """Stops the task's sandbox unless another host uses it, and keeps its files."""
        await call.run(call.service.release, request)

    # These two audit each thing that they do.
    @router.post("/reap", openapi_extra=UNAUDITED)
    async def reap(call: Caller, dry_run: bool = False) -> list[Reaped]:
        """Destroys what has expired, now."""
        return await call.run(call.service.reap, dry_run=dry_run)

    @router.post("/prune", openapi_extra=UNAUDITED)
    async def prune(call: Caller, dry_run: bool = False) -> list[Reaped]:
        """Removes the sandboxes and checkpoints that are set aside, now."""
        return await call.run(call.service.prune, dry_run=dry_run)

    return router


async def _refused(request: Request, error: SandboxError) -> Response:
    request.scope["error"] = Failure.of(error).error
    return refusal(error)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """Without the values, which may be secrets."""
    faults = (
        f"Bad {'.'.join(map(str, fault['loc']))[:200]!a}: {fault['msg']}."
        for fault in error.errors()[:_MAX_FAULTS]
    )
    return refusal(ConfigError(f"{' '.join(faults)} /openapi.json describes the API."))


async def _unroutable(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. /openapi.json describes the API."
    response = refusal(ConfigError(message), error.status_code)
    response.headers.update(error.headers or {})
    return response
