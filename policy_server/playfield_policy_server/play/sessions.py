"""A Play session: one harness's frame stack, from one decision to the next."""

import math
from collections.abc import Callable

import numpy as np

from playfield.data.frames import push_frame
from playfield.data.images import Pixels
from playfield.data.rollout import Step
from playfield.data.state import NO_STATE, State, action_numbers, checked_state, first_columns
from playfield.errors import InvalidArgument, PlayfieldError
from playfield.names import same_game
from playfield.rpc.budget import charge, keep
from playfield.spec import GameSpec
from playfield.v1 import policy_pb2 as pb
from playfield.v1.spec_pb2 import Images
from playfield_policy_server.inference.decoding import INLINE_BYTES, LARGE_BYTES
from playfield_policy_server.inference.model import Model
from playfield_policy_server.inference.sampling import make_draws, probabilities
from playfield_policy_server.play.recording import Decision, Recorder
from playfield_policy_server.play.screens import Screens, cost_of, frame_of
from playfield_policy_server.replica import Replica

_LARGEST_REWARD = 1e30
_STATE_BYTES = 5
# Longer than any file's name, even spelt out.
_LONGEST_NAME = 2048


def _name_actions(reply: pb.PlayResponse, indices: list[int], game: GameSpec) -> None:
    reply.index = indices[0]
    reply.name, reply.ale_code = game.actions[reply.index]
    if game.branches:
        reply.indices.extend(indices)
        reply.names.extend(game.actions[column].name for column in np.add(first_columns(game.branches), indices))


class Session:
    def __init__(self, replica: Replica, enrol: Callable[[], Recorder]) -> None:
        """`enrol` is called when the first reward comes, and raises if this harness may not train."""
        self._replica, self._enrol = replica, enrol
        self._recorder: Recorder | None = None
        self._names = {"game": "", "policy": "", "revision": ""}
        self._first = True
        self._playing: tuple[str, str] | None = None
        """The policy and revision of the game in progress."""
        self._observation: Pixels | None = None
        self._last: Decision | None = None
        """Kept only in a game that began on this stream. No other has a known score, so no other is trained on."""

    def close(self) -> None:
        if self._recorder:
            self._recorder.abandon_game()

    async def decide(self, request: pb.PlayRequest) -> pb.PlayResponse:
        ends = request.terminated or request.truncated
        self._check(request, ends)
        begins = request.new_game or (self._first and not (request.history or request.game_revision))
        model = await self._model(request, begins)
        game = model.spec.game
        state = self._state_of(request, game, ends)
        if request.HasField("reward") and not self._recorder:
            self._recorder = self._enrol()
        if self._recorder and request.greedy:
            raise InvalidArgument("greedy: expected false, since a session that trains must sample its actions")
        batcher = self._replica.admit(model, 1, request.return_probabilities)
        if self._recorder and game.is_atari and state.legal is not None:
            raise InvalidArgument("legal: expected none, since a ROM's policy is not trained with masks")
        observation = await self._observe(request, game)
        keep(observation.nbytes + _STATE_BYTES * (game.features + len(game.actions)))

        if self._recorder and request.new_game:
            self._recorder.abandon_game()
        elif self._recorder and self._last:
            last = self._last.as_played(request.played, game) if request.played else self._last
            truncated = request.truncated and not request.terminated
            step = Step(
                update=last.version.update,
                action=last.action,
                log_prob=last.log_prob,
                value=last.value,
                reward=request.reward,
                life_lost=request.life_lost,
                terminated=request.terminated,
                truncated=truncated,
            )
            if minimum := await self._recorder.record(last, step, observation, state):
                model = await self._replica.store.model(model.name, "", minimum)

        reply = pb.PlayResponse(
            history=game.stack - 1,
            training_finished=bool(self._recorder and self._recorder.finished),
            version=model.version,
            policy=model.name,
            revision=model.revision,
            replica=self._replica.name,
        )
        if ends:
            self._observation = self._last = self._playing = None
            return reply
        draws = make_draws(1, request.greedy, [request.seed] if request.HasField("seed") else ())
        choices = await batcher.act(model, observation[None], draws, state.rows(None))
        indices, logits = choices.actions.ravel().tolist(), choices.logits[0]
        reply.value, reply.repeat = choices.values[0], game.action_repeat
        if request.return_probabilities:
            reply.probabilities.extend(probabilities(logits, game.branches, state.legal).tolist())
        if request.return_observation and game.screen:
            reply.observation.CopyFrom(Images(count=1, shape=observation.shape, data=observation.tobytes()))
        if request.new_game or self._last:
            self._last = Decision(
                observation=observation,
                state=state,
                logits=logits.copy(),
                action=int(action_numbers(choices.actions, game)[0]),
                log_prob=float(choices.log_probs[0]),
                value=reply.value,
                version=model.spec.version,
                began_game=request.new_game,
            )
        fire = game.fire_action if game.fire_after_life and request.life_lost and not request.new_game else None
        if fire is not None and (state.legal is None or state.legal[fire]):
            indices = [fire]
        _name_actions(reply, indices, game)
        self._observation, self._first = observation, False
        self._count(model, begins, self._kept_revision(model.name, request))
        self._playing = model.name, model.revision
        return reply

    def _state_of(self, request: pb.PlayRequest, game: GameSpec, ends: bool) -> State:
        if request.HasField("screen") and not game.screen:
            raise InvalidArgument(f"screen: expected none, since this policy sees only {game.features} features")
        if game.screen and not (ends or request.HasField("screen")):
            raise InvalidArgument("screen: expected one, got none")
        if ends and not request.features:
            return State(self._last.state.features) if self._last else NO_STATE
        # At a game's end no action need be legal.
        return checked_state(request.features, () if ends else request.legal, 1, game).rows(0)

    def _check(self, request: pb.PlayRequest, ends: bool) -> None:
        if request.history and (request.new_game or not self._first):
            raise InvalidArgument("history: expected only in a stream's first request, and not with new_game")
        if ends and request.new_game:
            raise InvalidArgument("expected a game to last at least one step, got new_game and its end in one request")
        if not (request.new_game or request.history or self._observation is not None or (self._first and not ends)):
            raise InvalidArgument(
                f"expected new_game, since no game is under way, got {'an end' if ends else 'a step'}"
            )
        if not abs(request.reward) < _LARGEST_REWARD:
            raise InvalidArgument(f"reward: expected a finite number, got {request.reward}")

    async def _model(self, request: pb.PlayRequest, begins: bool) -> Model:
        store, names = self._replica.store, self._names
        for field, name in names.items():
            names[field] = getattr(request, field)[:_LONGEST_NAME] or name
        game, policy = names["game"], names["policy"]
        if game and not policy and len(store.policies) > 1:
            fitting = store.playing(game)
            if not fitting:
                raise PlayfieldError(f"no policy here plays {game[:100]!r}; this server has {store.names}")
            policy = fitting[0] if len(fitting) == 1 else ""
        if names["revision"]:
            model = await store.model(policy, names["revision"])
        elif begins:
            model = store.for_new_game(policy)
        else:
            model = await store.for_game_on(policy, self._kept_revision(policy, request))
        if game and not same_game(game, model.spec.game.name):
            raise PlayfieldError(f"this harness plays {game!r}, but policy {model.name} plays {model.spec.game.name}")
        return model

    def _kept_revision(self, policy: str, request: pb.PlayRequest) -> str:
        if not self._playing:
            return request.game_revision
        name, revision = self._playing
        return revision if policy in ("", name) else ""

    def _count(self, model: Model, begins: bool, kept: str) -> None:
        usage = self._replica.metrics.usage
        if begins:
            usage.of(model.name, model.revision).games += 1
        elif kept not in ("", model.revision) and not usage.following:
            usage.of(model.name, model.revision).moved_games += 1

    async def _observe(self, request: pb.PlayRequest, game: GameSpec) -> Pixels:
        before = None if request.new_game else self._observation
        if before is not None and before.shape != game.observation_shape:
            raise PlayfieldError("the policy was replaced by one that sees other frames; open a new stream")
        if not game.screen:
            return np.zeros(game.observation_shape, np.uint8)
        steps: list[Screens] = [*request.history[-game.stack :], *([request] if request.HasField("screen") else [])]
        cost = cost_of(steps)
        work = cost.work + len(steps) * math.prod(game.observation_shape)
        if work > INLINE_BYTES:
            # Most of these are waiting, and have not expanded yet. The largest must wait for the memory itself.
            charge(cost.memory if work > LARGE_BYTES else cost.memory // 4)

        def stack() -> Pixels:
            observation = before
            for screens in steps:
                observation = push_frame(observation, frame_of(screens, game), game)
            assert observation is not None
            return observation

        return await self._replica.decoder.run(work, stack)
