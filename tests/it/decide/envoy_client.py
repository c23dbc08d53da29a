"""Speaks for Envoy in the tests, with the code generated from its protos (the xds-protos package).

`ask ADDRESS` reads a JSON list of RateLimitRequests, each with an optional "timeout" in seconds,
and prints the list of answers. `validate TYPE` reads one message as JSON, and fails if it is not one.
"""

import importlib
import json
import pkgutil
import re
import sys
from typing import Any

import grpc
from envoy.service.ratelimit.v3 import rls_pb2, rls_pb2_grpc
from google.protobuf import json_format, symbol_database

Json = dict[str, Any]


def ask(address: str, requests: list[Json]) -> list[Json]:
    channel = grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])
    grpc.channel_ready_future(channel).result(timeout=30)
    stub = rls_pb2_grpc.RateLimitServiceStub(channel)

    def one(request: Json) -> Json:
        timeout = request.pop("timeout", 30)
        message = json_format.ParseDict(request, rls_pb2.RateLimitRequest())
        try:
            answer = stub.ShouldRateLimit(message, timeout=timeout)
        except grpc.RpcError as error:
            return {"error": error.code().name, "details": error.details()}
        return dict(json_format.MessageToDict(answer, preserving_proto_field_name=True))

    return [one(request) for request in requests]


def validate(type_name: str, text: str) -> None:
    for name in [type_name, *re.findall(r"type\.googleapis\.com/([\w.]+)", text)]:
        package = importlib.import_module(name.rpartition(".")[0])
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    json_format.Parse(text, symbol_database.Default().GetSymbol(type_name)())


if __name__ == "__main__":
    command, argument = sys.argv[1:]
    if command == "ask":
        json.dump(ask(argument, json.load(sys.stdin)), sys.stdout)
    else:
        validate(argument, sys.stdin.read())
