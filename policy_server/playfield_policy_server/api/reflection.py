"""gRPC reflection. It has a descriptor pool of its own, since stock clients put `inference.*` in the default one."""

from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from playfield.v1 import open_inference_pb2, policy_pb2, spec_pb2
from playfield_policy_server.api.open_inference import SERVICE, Method

# One message of ours stands for three replies, whose one field the specification names differently.
_FLAG_NAMES = {"ServerLive": "live", "ServerReady": "ready", "ModelReady": "ready"}


def _inference_file(methods: Iterable[Method]) -> descriptor_pb2.FileDescriptorProto:
    package, _, name = SERVICE.partition(".")
    file = descriptor_pb2.FileDescriptorProto(
        name="inference/service.proto",
        package=package,
        syntax="proto3",
        dependency=[open_inference_pb2.DESCRIPTOR.name],
    )
    service = file.service.add(name=name)
    for method in methods:
        reply = method.reply.DESCRIPTOR.full_name
        if method.name in _FLAG_NAMES:
            flag = file.message_type.add()
            method.reply.DESCRIPTOR.CopyToProto(flag)
            flag.name = f"{method.name}Response"
            flag.field[0].name = flag.field[0].json_name = _FLAG_NAMES[method.name]
            reply = f"{package}.{flag.name}"
        service.method.add(
            name=method.name,
            input_type=f".{method.request.DESCRIPTOR.full_name}",
            output_type=f".{reply}",
            client_streaming=method.streams,
            server_streaming=method.streams,
        )
    return file


def add_reflection(server: Any, inference_methods: Iterable[Method]) -> None:
    pool = descriptor_pool.DescriptorPool()
    for module in (spec_pb2, policy_pb2, open_inference_pb2, health_pb2, reflection_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(_inference_file(inference_methods).SerializeToString())
    ours = [service.full_name for service in policy_pb2.DESCRIPTOR.services_by_name.values()]
    reflection.enable_server_reflection([*ours, SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server, pool)
