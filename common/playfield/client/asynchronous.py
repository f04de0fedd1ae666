"""The asyncio client of the policy server."""

import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from playfield.client.endpoints import Endpoint, Replicas
from playfield.client.merging import Merger
from playfield.client.session import AsyncSession
from playfield.data.images import Pixels, encode_images
from playfield.data.state import State, as_rows
from playfield.errors import InvalidArgument, NotFound, Unavailable
from playfield.rpc.security import ClientSecurity
from playfield.spec import PolicySpec, Version
from playfield.v1 import policy_pb2 as pb
from playfield.v1.spec_pb2 import Images

# Within what a server takes by default: a message, and its images once decompressed.
_PART_BYTES, _MOST_PIXEL_BYTES = 24 << 20, 112 << 20
# A server must set more aside for numbers, which it parses one by one, than for pixels.
_STATE_GROWTH = 4


@dataclass(frozen=True, slots=True)
class Decisions:
    """A row for each observation, and what computed them."""

    actions: NDArray[np.int64]
    """`[N]`, or `[N, branches]` for a game that has those."""
    log_probs: NDArray[np.float32]
    values: NDArray[np.float32]
    logits: NDArray[np.float32] | None
    version: Version
    policy: str
    revision: str
    replica: str


@dataclass(frozen=True)
class ServedPolicy:
    spec: PolicySpec
    revision: str
    revisions: tuple[str, ...]
    shares: Mapping[str, float] = field(default_factory=dict, hash=False)
    """By revision, its fraction of the traffic that pins none."""
    precision: str = ""


class _Options(NamedTuple):
    greedy: bool
    logits: bool
    min_version: Version | None
    timeout: float


class _Call(NamedTuple):
    observations: Pixels
    state: State
    seeds: Sequence[int]
    options: _Options

    @property
    def state_bytes(self) -> int:
        return sum(_STATE_GROWTH * rows.nbytes for rows in self.state if rows is not None)


def _share_out(reply: pb.ActResponse, calls: Sequence[_Call]) -> list[Decisions]:
    actions = np.array(reply.actions[:], np.int64)
    log_probs, values = np.array((reply.log_probs[:], reply.values[:]), np.float32)
    if len(actions) > len(values):
        actions = actions.reshape(len(values), -1)
    logits = np.array(reply.logits[:], np.float32).reshape(len(actions), -1) if calls[0].options.logits else None
    source = Version.from_proto(reply.version), reply.policy, reply.revision, reply.replica
    decisions, end = [], 0
    for call in calls:
        rows = slice(end, end + len(call.observations))
        end = rows.stop
        own_logits = None if logits is None else logits[rows]
        decisions.append(Decisions(actions[rows], log_probs[rows], values[rows], own_logits, *source))
    return decisions


class AsyncPolicyClient:
    """Spreads calls over the given addresses, and retries on another when one fails. Make it inside the event loop.

    Args:
        addresses: "host:port[,host:port...]" or a list. A DNS name stands for all of its addresses.
        policy: which policy to use, on a server that has several.
        revision: pins a revision of it.
        timeout: seconds that one call may take, retries included.
        retries: further attempts after each address has had one.
        token: the server's token. The default is $PLAYFIELD_POLICY_TOKEN.
        token_file: holds the token instead. It is reread when it changes, as are the three files below.
        tls_ca: a CA to trust instead of the public ones. Beyond loopback TLS is used with or without it.
        client_cert, client_key: for mutual TLS.
        plaintext: allow a connection beyond loopback without TLS.
        streams: keep streams open between calls, which halves the latency. Without, every call is unary.
        merge: send small calls that tasks or threads make at the same moment as one message.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        policy: str = "",
        revision: str = "",
        timeout: float = 30.0,
        retries: int = 8,
        token: str | None = None,
        token_file: str | Path | None = None,
        tls_ca: str | Path | None = None,
        client_cert: str | Path | None = None,
        client_key: str | Path | None = None,
        plaintext: bool = False,
        streams: bool = True,
        merge: bool = True,
    ) -> None:
        if token and token_file:
            raise InvalidArgument("give token or token_file, not both")
        file, ca, cert, key = (Path(path) if path else None for path in (token_file, tls_ca, client_cert, client_key))
        security = ClientSecurity(
            policy_token_file=file, plaintext=plaintext, tls_ca=ca, client_cert=cert, client_key=key
        )
        if file and not file.is_file():
            # A pipe can be read only once, and there may be several addresses.
            token = security.token("policy")
        self._replicas = Replicas(addresses, security, token, retries)
        self._policy, self._revision, self._timeout, self._streams = policy, str(revision), timeout, streams
        self._merger = Merger(self._act) if merge else None

    @classmethod
    def secured(cls, addresses: str, security: ClientSecurity, **options: Any) -> Self:
        """From the command line's security settings."""
        return cls(
            addresses,
            token_file=security.policy_token_file,
            tls_ca=security.tls_ca,
            client_cert=security.client_cert,
            client_key=security.client_key,
            plaintext=security.plaintext,
            **options,
        )

    async def act(
        self,
        observations: ArrayLike | None = None,
        *,
        features: ArrayLike | None = None,
        legal: ArrayLike | None = None,
        greedy: bool = False,
        seeds: Sequence[int] | NDArray[np.integer] | None = None,
        logits: bool = False,
        min_version: Version | None = None,
        timeout: float | None = None,
    ) -> Decisions:
        """A seed for each observation makes the draws repeatable.

        Args:
            observations: uint8 `[N, stack, height, width]`, unless the game has no screen.
            features: `[N, size]`, if the game has them.
            legal: `[N, actions]`. No action is chosen where it is false.
        """
        pixels, state = as_rows(observations, features, legal)
        options = _Options(greedy, logits, min_version, self._timeout if timeout is None else timeout)
        call = _Call(pixels, state, seeds.tolist() if isinstance(seeds, np.ndarray) else seeds or (), options)
        # A call that the server will refuse must not be made whole by another.
        # Nor may one caller's bad numbers or mask spoil another's answer.
        if self._merger and len(pixels) and len(call.seeds) in (0, len(pixels)) and features is None and legal is None:
            return await self._merger.call(call, len(pixels), (pixels.shape[1:], bool(call.seeds), options))
        return (await self._act([call]))[0]

    async def _act(self, calls: Sequence[_Call]) -> list[Decisions]:
        call = calls[0]
        if len(calls) > 1:
            observations = np.concatenate([call.observations for call in calls])
            call = call._replace(observations=observations, seeds=[seed for call in calls for seed in call.seeds])
        pixel_bytes, room = call.observations.nbytes, _PART_BYTES - call.state_bytes
        images = encode_images(call.observations) if pixel_bytes <= _MOST_PIXEL_BYTES else None
        if images is not None and (pixel_bytes <= room or images.ByteSize() <= room):
            reply = await self._ask(images, call)
        else:
            reply = await self._ask_in_parts(call)
        return _share_out(reply, calls)

    async def _ask_in_parts(self, call: _Call) -> pb.ActResponse:
        """For a call too large for one message. As for any other, one revision computes every row."""
        observations, state, seeds, options = call
        if len(seeds) not in (0, len(observations)):
            raise InvalidArgument(
                f"seeds: expected none or {len(observations)}, one for each observation, got {len(seeds)}"
            )
        row_bytes = (observations.nbytes + call.state_bytes) // len(observations)
        step, deadline = max(_PART_BYTES // row_bytes, 1), time.monotonic() + options.timeout
        whole = pb.ActResponse()
        while (done := len(whole.values)) < len(observations):
            if time.monotonic() >= deadline:
                raise Unavailable(f"no one revision answered all parts of a large call within {options.timeout:g} s")
            rows = slice(done, done + step)
            time_left = options._replace(timeout=deadline - time.monotonic())
            asked = _Call(observations[rows], state.rows(rows), seeds[rows], time_left)
            try:
                part = await self._ask(encode_images(asked.observations), asked, whole.revision)
            except NotFound:
                if not done:
                    raise
                # The first part's revision has gone.
                part = pb.ActResponse()
            if done and (part.revision, part.version) != (whole.revision, whole.version):
                whole.Clear()
            else:
                whole.MergeFrom(part)
        return whole

    async def _ask(self, images: Images, call: _Call, revision: str = "") -> pb.ActResponse:
        observations, (features, legal), seeds, options = call
        request = pb.ActRequest(
            observations=images if observations.size or features is None else None,
            features=None if features is None else features.ravel().tolist(),
            legal=None if legal is None else legal.ravel().tolist(),
            greedy=options.greedy,
            seeds=seeds,
            policy=self._policy,
            revision=revision or self._revision,
            min_version=options.min_version.to_proto() if options.min_version else None,
            return_logits=options.logits,
        )

        def send(endpoint: Endpoint, attempt: int) -> Awaitable[pb.ActResponse]:
            # Retries are unary: a proxy can time those out and learn that a replica is dead.
            if self._streams and not attempt:
                return endpoint.act_on_stream(request)
            return endpoint.stub.Act(request, metadata=endpoint.connection.metadata)

        return await self._replicas.call(send, options.timeout, 1 + 0.002 * images.count)

    def play(
        self,
        game: str = "",
        *,
        greedy: bool = False,
        pixel_format: str | None = None,
        bottom_up: bool = False,
        probabilities: bool = False,
        observation: bool = False,
        trainer_token: str | None = None,
    ) -> AsyncSession:
        """A session that takes raw screens.

        Args:
            game: if given, the server picks that game's policy and refuses to use another's.
            pixel_format: "bgr" or "bgra". Otherwise arrays are grey, RGB or RGBA by their shape, and bytes are PNG.
            probabilities, observation: also return those with each action.
            trainer_token: needed to train, by sending rewards. The default is $PLAYFIELD_TRAINER_TOKEN.
        """
        options = pb.PlayRequest(
            game=game,
            policy=self._policy,
            revision=self._revision,
            greedy=greedy,
            return_probabilities=probabilities,
            return_observation=observation,
        )
        return AsyncSession(self._replicas, options, pixel_format, bottom_up, trainer_token, self._timeout)

    async def describe(self) -> dict[str, ServedPolicy]:
        """Every policy on one replica, by name."""
        reply = await self._describe(pb.DescribeRequest())
        return {
            served.name: ServedPolicy(
                PolicySpec.from_proto(served.spec),
                served.revision,
                tuple(served.revisions),
                dict(served.shares),
                served.precision,
            )
            for served in reply.policies
        }

    async def spec(self) -> PolicySpec:
        """The spec of the policy that `act` would use."""
        reply = await self._describe(pb.DescribeRequest(policy=self._policy, revision=self._revision))
        return PolicySpec.from_proto(reply.policies[0].spec)

    async def finished_version(self) -> Version | None:
        """The last version of the run that the server follows, once that run is over."""
        reply = await self._describe(pb.DescribeRequest())
        return Version.from_proto(reply.finished) if reply.HasField("finished") else None

    async def _describe(self, request: pb.DescribeRequest) -> pb.DescribeResponse:
        return await self._replicas.call(
            lambda endpoint, _: endpoint.stub.Describe(request, metadata=endpoint.connection.metadata), self._timeout
        )

    async def close(self) -> None:
        await self._replicas.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
