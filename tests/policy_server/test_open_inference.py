import grpc
import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.policies import observations
from tests.support.processes import PONG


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
