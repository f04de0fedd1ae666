"""Triton's additions to the Open Inference Protocol that only describe: configuration, repository and statistics."""

from playfield.v1 import open_inference_pb2 as pb
from playfield_policy_server.inference.model import Model
from playfield_policy_server.sources.store import Store
from playfield_policy_server.usage import Tally

EXTENSIONS = ("model_configuration", "statistics", "parameters")


def _unbatched(tensor: pb.InferenceTensor) -> pb.InferenceTensorConfig:
    kind = pb.InferenceDataType.Value(f"INFERENCE_DATA_TYPE_{tensor.datatype}")
    return pb.InferenceTensorConfig(name=tensor.name, data_type=kind, dims=tensor.shape[1:])


def model_config(model: Model, described: pb.InferenceModelMetadata, most: int) -> pb.InferenceModelConfig:
    inputs = [_unbatched(tensor) for tensor in described.inputs]
    config = pb.InferenceModelConfig(
        name=model.name,
        platform=described.platform,
        backend="onnxruntime",
        max_batch_size=most,
        input=[pb.InferenceInputConfig(name=one.name, data_type=one.data_type, dims=one.dims) for one in inputs],
        output=[_unbatched(tensor) for tensor in described.outputs],
        dynamic_batching=pb.InferenceEmpty(),
    )
    facts = {"game": model.spec.game.name, "policy_version": str(model.spec.version), "precision": model.precision}
    for name, value in facts.items():
        config.parameters[name].string_value = value
    return config


def repository_index(store: Store, only_ready: bool) -> pb.InferenceIndex:
    """A revision that is not in memory is ready too, since a call loads it."""
    index = pb.InferenceIndex()
    for name, policy in store.policies.items():
        for revision in policy.revisions:
            index.models.add(name=name, version=revision, state="READY")
        for revision in () if only_ready else policy.refused:
            index.models.add(name=name, version=revision, state="UNAVAILABLE", reason="refused; see the server's log")
    for name in () if only_ready else sorted(store.not_loaded):
        index.models.add(name=name, state="UNAVAILABLE", reason="not loaded; see the server's log")
    return index


def _duration(count: int, seconds: float) -> pb.InferenceDuration:
    return pb.InferenceDuration(count=count, ns=round(seconds * 1e9))


def model_statistics(name: str, revision: str, tally: Tally) -> pb.InferenceModelStatistics:
    answered = tally.outcomes["OK"]
    return pb.InferenceModelStatistics(
        name=name,
        version=revision,
        last_inference=round(tally.last_used * 1000),
        inference_count=tally.observations,
        execution_count=tally.batches,
        inference_stats=pb.InferenceDurations(
            success=_duration(answered, sum(timings.sum for timings in tally.answered.values())),
            fail=_duration(tally.outcomes.total() - answered, tally.failed_seconds),
            queue=_duration(answered, tally.queue_seconds),
            compute_infer=_duration(answered, tally.compute_seconds),
        ),
    )
