"""The trainer's gRPC service."""

import time

from playfield.data.rollout import PROTOCOL, Rollout
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.rpc.listening import Context
from playfield.v1 import trainer_pb2 as pb
from playfield.v1.trainer_pb2_grpc import TrainerServiceServicer
from playfield_trainer.config.settings import ENDLESS
from playfield_trainer.service.roster import SEEDS_A_CLIENT, Client
from playfield_trainer.service.trainer import Trainer

_PERMIT_WAIT_SECONDS = 1.0


class TrainerService(TrainerServiceServicer):
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._settings = trainer, trainer.config.learn

    def _client(self, client_id: str) -> Client:
        """A client of an earlier incarnation is not sent to join a run that is over."""
        roster = self._trainer.roster
        return roster.join("") if self._trainer.finished and client_id not in roster.clients else roster.find(client_id)

    def _tell_finished(self, client: Client) -> bool:
        client.told_finished = self._trainer.finished
        return client.told_finished

    def _check_count(self, rollouts: int) -> None:
        if not 1 <= rollouts <= self._settings.batch_rollouts:
            raise InvalidArgument(f"rollouts: expected 1 to {self._settings.batch_rollouts}, got {rollouts}")

    async def Join(self, request: pb.JoinRequest, context: Context) -> pb.JoinResponse:
        if request.protocol != PROTOCOL:
            raise PlayfieldError(
                f"the client speaks protocol {request.protocol} and the trainer {PROTOCOL}; use one version"
            )
        client = self._trainer.roster.join(request.label)
        return pb.JoinResponse(
            client_id=client.id,
            game=self._trainer.game.to_proto(),
            rollout_steps=self._settings.rollout_steps,
            batch_rollouts=self._settings.batch_rollouts,
            first_seed=client.first_seed,
            seed_count=SEEDS_A_CLIENT,
            envs=self._trainer.config.envs,
            finished=self._tell_finished(client),
        )

    async def AcquirePermit(self, request: pb.AcquirePermitRequest, context: Context) -> pb.AcquirePermitResponse:
        client = self._client(request.client_id)
        self._check_count(request.rollouts)
        update = await self._trainer.intake.acquire(client, request.group, request.rollouts, _PERMIT_WAIT_SECONDS)
        if self._tell_finished(client) or update is None:
            return pb.AcquirePermitResponse(finished=client.told_finished)
        return pb.AcquirePermitResponse(min_version=self._trainer.spec.version._replace(update=update).to_proto())

    async def SubmitRollouts(self, request: pb.SubmitRolloutsRequest, context: Context) -> pb.SubmitRolloutsResponse:
        client = self._client(request.client_id)
        steps = sum(len(rollout.actions) for rollout in request.rollouts)
        if request.sequence and client.has_sent(request.sequence):
            client.count("duplicate", steps)
            return pb.SubmitRolloutsResponse(duplicate=True, finished=self._tell_finished(client))
        try:
            rollouts = self._decode(request)
        except InvalidArgument:
            client.count("rejected", steps)
            raise
        self._trainer.intake.deliver(client, request.group, rollouts)
        client.mark_sent(request.sequence)
        self._trainer.pace.add_stages(request.seconds)
        return pb.SubmitRolloutsResponse(finished=self._tell_finished(client))

    def _decode(self, request: pb.SubmitRolloutsRequest) -> list[Rollout]:
        if not request.sequence:
            raise InvalidArgument("sequence: expected 1 or more, got 0")
        self._check_count(len(request.rollouts))
        rollouts, newest = [], self._trainer.progress.updates
        for index, message in enumerate(request.rollouts):
            try:
                rollouts.append(Rollout.decode(message, self._trainer.game, self._settings.rollout_steps))
                if (latest := rollouts[-1].updates.max()) > newest:
                    raise InvalidArgument(f"updates: expected at most {newest}, the newest published, got {latest}")
            except InvalidArgument as error:
                raise InvalidArgument(f"rollouts[{index}].{error}") from None
        return rollouts

    async def WatchPolicies(self, request: pb.WatchPoliciesRequest, context: Context) -> None:  # type: ignore[override]
        async for message in self._trainer.publisher.watch():
            await context.write(message)

    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusResponse:
        return await self.status()

    async def status(self) -> pb.GetStatusResponse:
        trainer = self._trainer
        return pb.GetStatusResponse(
            spec=trainer.spec.to_proto(),
            total_steps=0 if trainer.config.run.steps == ENDLESS else trainer.config.run.steps,
            finished=trainer.finished,
            score=trainer.progress.score,
            steps_per_second=trainer.pace.steps_per_second,
            policy_lag=trainer.pace.policy_lag,
            slowest_stage=trainer.pace.slowest_stage,
            steps=pb.StepCounts(**trainer.roster.totals),
            clients=[
                pb.ClientStatus(
                    client_id=client.id,
                    label=client.label,
                    steps=pb.StepCounts(**client.steps),
                    idle_seconds=time.monotonic() - client.seen_at,
                )
                for client in trainer.roster.clients.values()
            ],
        )
