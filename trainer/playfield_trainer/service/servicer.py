"""The trainer's gRPC service, and its life from listening to exit."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path

from playfield.data.rollout import PROTOCOL, Rollout
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.files import replace_file
from playfield.rpc.listening import Context, answers, listen
from playfield.rpc.probes import serve_probes
from playfield.rpc.security import Address, ServerSecurity
from playfield.spec import GameSpec
from playfield.v1 import trainer_pb2 as pb
from playfield.v1.trainer_pb2_grpc import TrainerServiceServicer, add_TrainerServiceServicer_to_server
from playfield_trainer.config.resolve import Config
from playfield_trainer.run.directory import POLICY, RunDir
from playfield_trainer.run.logs import write_summary
from playfield_trainer.service.metrics import status_registry
from playfield_trainer.service.pace import Pace
from playfield_trainer.service.roster import SEEDS_A_CLIENT, Client
from playfield_trainer.service.trainer import Trainer

log = logging.getLogger(__name__)

_PERMIT_WAIT_SECONDS = 1.0
_FAREWELL_SECONDS = 10.0


class TrainerService(TrainerServiceServicer):
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._settings = trainer, trainer.config.learn

    def _tell_finished(self, client: Client) -> bool:
        client.told_finished = self._trainer.concluded
        return client.told_finished

    def _check_count(self, rollouts: int) -> None:
        if not 1 <= rollouts <= self._settings.batch_rollouts:
            raise InvalidArgument(f"rollouts: expected 1 to {self._settings.batch_rollouts}, got {rollouts}")

    @answers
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
        )

    @answers
    async def AcquirePermit(self, request: pb.AcquirePermitRequest, context: Context) -> pb.AcquirePermitResponse:
        client = self._trainer.roster.find(request.client_id)
        self._check_count(request.rollouts)
        update = await self._trainer.intake.acquire(client, request.group, request.rollouts, _PERMIT_WAIT_SECONDS)
        if self._tell_finished(client) or update is None:
            return pb.AcquirePermitResponse(finished=client.told_finished)
        return pb.AcquirePermitResponse(min_version=self._trainer.spec.version._replace(update=update).to_proto())

    @answers
    async def SubmitRollouts(self, request: pb.SubmitRolloutsRequest, context: Context) -> pb.SubmitRolloutsResponse:
        client = self._trainer.roster.find(request.client_id)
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

    @answers
    async def WatchPolicies(self, request: pb.WatchPoliciesRequest, context: Context) -> None:  # type: ignore[override]
        async for message in self._trainer.publisher.watch():
            await context.write(message)

    @answers
    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusResponse:
        return await self.status()

    async def status(self) -> pb.GetStatusResponse:
        trainer = self._trainer
        return pb.GetStatusResponse(
            spec=trainer.spec.to_proto(),
            total_steps=trainer.config.run.steps,
            finished=trainer.concluded,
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


async def run_trainer(
    game: GameSpec,
    config: Config,
    path: Path,
    address: str,
    http: str | None,
    security: ServerSecurity,
    command_started: float,
    stop: asyncio.Event,
) -> None:
    server, bound = listen(address, "trainer", security)
    loop = asyncio.get_running_loop()
    service: TrainerService | None = None

    def status() -> pb.GetStatusResponse:
        # Taken on the loop, so that the counts are of one moment and add up.
        return (
            asyncio.run_coroutine_threadsafe(service.status(), loop).result(10) if service else pb.GetStatusResponse()
        )

    with contextlib.ExitStack() as stack:
        if http:
            probes = Address.parse(http, listening=True)
            stack.enter_context(
                serve_probes(probes, lambda: bool(service) and not stop.is_set(), status_registry(status))
            )
        run_dir = stack.enter_context(contextlib.closing(RunDir(path)))
        checkpoint = run_dir.checkpoint()
        if checkpoint and checkpoint.progress.is_finished(config.run):
            # The last trainer may have died between its final checkpoint and these two files.
            replace_file(path / POLICY, checkpoint.policy)
            write_summary(path, checkpoint.progress, config, Pace())
            log.info("already finished at step %s; a larger --steps extends the run", f"{checkpoint.progress.steps:,}")
            return
        trainer = Trainer(game, config, run_dir, checkpoint, command_started)
        add_TrainerServiceServicer_to_server(service := TrainerService(trainer), server)
        await server.start()
        log.info("trainer listening on %s; %s", bound, game)
        try:
            await trainer.train(stop)
            log.info("%s at step %s", "finished" if trainer.finished else "checkpointed", f"{trainer.progress.steps:,}")
            # Clients hear that the run is over from their next call. A client that is never told would wait for ever.
            while trainer.finished and not stop.is_set():
                if all(client.told_finished for client in trainer.roster.heard_within(_FAREWELL_SECONDS)):
                    break
                await asyncio.sleep(0.02)
        finally:
            await server.stop(grace=2)
