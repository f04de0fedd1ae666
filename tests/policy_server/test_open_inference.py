import json
import queue
import subprocess

import grpc
import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.policies import observations
from tests.support.processes import PONG, needs


@pytest.fixture(scope="module")
def address(shared_playfield):
    return shared_playfield.serve(PONG).address


def tensor(array, name="observations", datatype="UINT8"):
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array)


def expected(count):
    return onnxruntime.InferenceSession(PONG).run(None, {"observations": observations(count)})


def test_a_stock_triton_client(address):
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("pong")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata().name == "playfield"
        metadata = client.get_model_metadata("pong")
        assert [(entry.name, entry.datatype, list(entry.shape)) for entry in (*metadata.inputs, *metadata.outputs)] == [
            ("observations", "UINT8", [-1, 4, 84, 84]),
            ("logits", "FP32", [-1, 6]),
            ("value", "FP32", [-1]),
            ("actions", "INT64", [-1]),
        ]
        result = client.infer(
            "pong", [tensor(observations(33))], metadata.versions[0], request_id="7", parameters={"greedy": True}
        )
        logits, values = expected(33)
        np.testing.assert_allclose(result.as_numpy("logits"), logits, atol=1e-4)
        np.testing.assert_allclose(result.as_numpy("value"), values, atol=1e-4)
        assert result.as_numpy("actions").tolist() == logits.argmax(1).tolist()
        assert result.get_response().id == "7"
        only = client.infer("pong", [tensor(observations(1))], outputs=[triton.InferRequestedOutput("actions")])
        assert [output.name for output in only.get_response().outputs] == ["actions"]
        for inputs, complaint in [
            (
                [tensor(np.float32(observations(1)), datatype="FP32")],
                r"expected observations \(UINT8\), got observations \(FP32\)",
            ),
            ([tensor(observations(1)[0])], r"expected shape \[N, 4, 84, 84\], got \[4, 84, 84\]"),
        ]:
            with pytest.raises(InferenceServerException, match=complaint):
                client.infer("pong", inputs)


def test_typed_contents(address):
    request = service_pb2.ModelInferRequest(model_name="pong")
    entry = request.inputs.add(name="observations", datatype="UINT8", shape=[2, 4, 84, 84])
    entry.contents.uint_contents.extend(observations(2).ravel().tolist())
    with grpc.insecure_channel(address) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        logits, _, actions = infer(request).outputs
        np.testing.assert_allclose(logits.contents.fp32_contents, expected(2)[0].ravel(), atol=1e-4)
        assert len(actions.contents.int64_contents) == 2
        entry.contents.uint_contents[0] = 256
        with pytest.raises(grpc.RpcError, match="0 to 255, got 256"):
            infer(request)


def test_configuration_index_and_statistics(address):
    with triton.InferenceServerClient(address) as client:
        config = client.get_model_config("pong", as_json=True)["config"]
        assert config["input"] == [{"name": "observations", "data_type": "TYPE_UINT8", "dims": ["4", "84", "84"]}]
        assert config["output"][0] == {"name": "logits", "data_type": "TYPE_FP32", "dims": ["6"]}
        assert (config["max_batch_size"], config["parameters"]["precision"]) == (4096, {"string_value": "float32"})
        (entry,) = client.get_model_repository_index().models
        assert (entry.name, entry.state) == ("pong", "READY")
        (before,) = client.get_inference_statistics().model_stats
        client.infer("pong", [tensor(observations(3))])
        (after,) = client.get_inference_statistics("pong", entry.version).model_stats
        assert (after.inference_count - before.inference_count, after.execution_count - before.execution_count) == (
            3,
            1,
        )
        assert after.inference_stats.success.count == before.inference_stats.success.count + 1
        assert after.inference_stats.compute_infer.ns > before.inference_stats.compute_infer.ns
        with pytest.raises(InferenceServerException, match="no revision '9'"):
            client.get_inference_statistics("pong", "9")


def test_a_stream_outlasts_a_bad_request(address):
    replies = queue.SimpleQueue()
    with triton.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for name in ("pong", "other", "pong"):
            client.async_stream_infer(name, [tensor(observations(2))], enable_empty_final_response=True)
        first, error, last = (replies.get(timeout=30) for _ in range(3))
    assert "no policy is named 'other'" in str(error)
    for result in (first, last):
        np.testing.assert_allclose(result.as_numpy("logits"), expected(2)[0], atol=1e-4)
        assert result.get_response().parameters["triton_final_response"].bool_param


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"parameters": {"gredy": True}}, "did you mean 'greedy'"),
        ({"parameters": {"greedy": 0.5}}, "expected a bool, got double_param"),
        ({"sequence_id": 4}, "'sequence_end' is not supported"),
        ({"priority": 1}, "'priority' is not supported"),
        ({"outputs": [triton.InferRequestedOutput("logits", class_count=2)]}, "'classification' is not supported"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(address, options, complaint):
    with triton.InferenceServerClient(address) as client, pytest.raises(InferenceServerException, match=complaint):
        client.infer("pong", [tensor(observations(1))], **options)


def test_reflection_is_enough_to_call_the_service(address):
    def grpcurl(*arguments):
        return subprocess.check_output([needs("grpcurl"), "-plaintext", address, *arguments], text=True)

    assert "inference.GRPCInferenceService" in grpcurl("list").split()
    assert json.loads(grpcurl("inference.GRPCInferenceService/ServerLive")) == {"live": True}
    assert json.loads(grpcurl("inference.GRPCInferenceService/RepositoryIndex"))["models"][0]["name"] == "pong"
