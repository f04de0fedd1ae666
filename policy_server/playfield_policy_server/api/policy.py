"""playfield.v1.PolicyService."""

import contextlib
from operator import attrgetter
from typing import NoReturn

from playfield.errors import InvalidArgument, PlayfieldError
from playfield.rpc.listening import Context
from playfield.spec import Version
from playfield.v1 import policy_pb2 as pb
from playfield.v1.policy_pb2_grpc import PolicyServiceServicer
from playfield_policy_server.play.recording import Recorder, Training
from playfield_policy_server.play.sessions import Session
from playfield_policy_server.replica import Replica


class PolicyService(PolicyServiceServicer):
    def __init__(self, replica: Replica, training: Training | None) -> None:
        self._replica, self._training = replica, training

    async def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeResponse:
        store = self._replica.store
        if request.HasField("policy"):
            model = await store.model(request.policy, request.revision)
            policy = store.policy(model.name)
            policies = [policy.description if model is policy.current else policy.describe(model)]
        else:
            policies = [policy.description for policy in store.policies.values()]
        return pb.DescribeResponse(
            policies=policies,
            replica=self._replica.name,
            max_observations=self._replica.max_observations,
            finished=store.finished.to_proto() if store.finished else None,
        )

    async def Act(self, request: pb.ActRequest, context: Context) -> pb.ActResponse:
        return await self._replica.answering(self._act(request))

    async def ActStream(self, requests: object, context: Context) -> None:  # type: ignore[override]
        await self._replica.streams.serve(context, lambda request: self._replica.answering(self._act(request)))

    async def Play(self, requests: object, context: Context) -> None:  # type: ignore[override]
        def enrol() -> Recorder:
            if not self._training:
                raise PlayfieldError(
                    "this server serves files, so it cannot train: send no rewards, or serve with --trainer"
                )
            return self._training.recorder(dict(context.invocation_metadata() or ()))

        with contextlib.closing(Session(self._replica, enrol)) as session:
            await self._replica.streams.serve(
                context, lambda request: self._replica.answering(session.decide(request)), attrgetter("new_game")
            )

    async def PlayOnce(self, request: pb.PlayRequest, context: Context) -> pb.PlayResponse:
        def enrol() -> NoReturn:
            raise InvalidArgument("reward: expected none, since PlayOnce cannot train; use Play")

        return await self._replica.answering(Session(self._replica, enrol).decide(request))

    async def _act(self, request: pb.ActRequest) -> pb.ActResponse:
        minimum = Version.from_proto(request.min_version) if request.HasField("min_version") else None
        model = await self._replica.store.for_call(request.policy, request.revision, minimum)
        choices = await self._replica.act(
            model,
            request.observations,
            request.greedy,
            request.seeds,
            request.return_logits,
            request.features,
            request.legal,
        )
        return pb.ActResponse(
            actions=choices.actions.ravel().tolist(),
            log_probs=choices.log_probs.tolist(),
            values=choices.values.tolist(),
            logits=choices.logits.ravel().tolist() if request.return_logits else None,
            version=model.version,
            policy=model.name,
            revision=model.revision,
            replica=self._replica.name,
        )
