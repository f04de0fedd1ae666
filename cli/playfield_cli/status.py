"""`playfield status`."""

import json
from collections.abc import Mapping
from typing import Any

import grpc
import uvloop

from playfield.errors import printable
from playfield.rpc.channels import Connection
from playfield.rpc.security import ClientSecurity
from playfield.settings import build
from playfield.spec import PolicySpec
from playfield.v1.trainer_pb2 import GetStatusRequest, GetStatusResponse, StepCounts
from playfield.v1.trainer_pb2_grpc import TrainerServiceStub
from playfield_env_client.scores import format_score

_OUTCOMES = list(StepCounts.DESCRIPTOR.fields_by_name)


async def _fetch(address: str, security: ClientSecurity) -> GetStatusResponse:
    connection = Connection(address, "trainer", security)
    try:
        return await TrainerServiceStub(connection.channel).GetStatus(
            GetStatusRequest(), metadata=connection.metadata, timeout=10
        )
    except grpc.aio.AioRpcError as failure:
        raise connection.error(failure) from None
    finally:
        await connection.close()


def _counts(steps: StepCounts) -> dict[str, int]:
    return {outcome: getattr(steps, outcome) for outcome in _OUTCOMES}


def status(values: Mapping[str, Any]) -> None:
    reply = uvloop.run(_fetch(values["trainer"], build(ClientSecurity, values)))
    spec = PolicySpec.from_proto(reply.spec)
    score = reply.score if reply.HasField("score") else None
    if values.get("json"):
        plain = ("total_steps", "finished", "steps_per_second", "policy_lag", "slowest_stage")
        clients = [
            {
                "id": client.client_id,
                "label": client.label,
                "idle_seconds": client.idle_seconds,
                **_counts(client.steps),
            }
            for client in reply.clients
        ]
        head = {"game": spec.game.name, "algorithm": spec.algorithm, "version": str(spec.version), "steps": spec.steps}
        rest = {"score": score, "totals": _counts(reply.steps), "clients": clients}
        print(json.dumps(head | {name: getattr(reply, name) for name in plain} | rest))
        return
    print(printable(f"{spec.algorithm} on {spec.game}"))
    print(
        f"step {spec.steps:,} of {reply.total_steps:,}{' (finished)' if reply.finished else ''}, "
        f"score {'none yet' if score is None else format_score(score)}, {reply.steps_per_second:,.0f} steps/s, "
        f"policy lag {reply.policy_lag:.1f}, slowest stage: {reply.slowest_stage or 'not known yet'}\n"
    )
    print(*(f"{outcome:>13}" for outcome in _OUTCOMES), " client")
    rows = [(client.steps, f"{client.client_id} on {client.label!r}") for client in reply.clients]
    for steps, who in [*rows, (reply.steps, "all")]:
        print(*(f"{count:>13,}" for count in _counts(steps).values()), f" {printable(who)}")
