"""A gRPC echo service of raw bytes. With an address as its argument, it is the client."""

import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def version(request, context):
    if request == b"fail":
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")
    context.set_trailing_metadata([("sum", "7")])
    return os.environ["VERSION"].encode()


def serve():
    methods = {
        "Version": grpc.unary_unary_rpc_method_handler(version),
        "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    }
    handler = grpc.method_handlers_generic_handler("Test", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"127.0.0.1:{os.environ['PORT']}")
    server.start()
    server.wait_for_termination()


def call(address):
    options = [("grpc.default_authority", "api.test"), ("grpc.enable_retries", 0)]
    channel = grpc.insecure_channel(address, options)
    ask = channel.unary_unary("/Test/Version")
    first, details = ask.with_call(b"")
    print(first.decode(), "with sum", dict(details.trailing_metadata())["sum"])
    failure = ask.future(b"fail").exception()
    print(failure.code().name, failure.details())

    outbox = queue.Queue()
    echoes = channel.stream_stream("/Test/Echo")(iter(outbox.get, None))
    outbox.put(b"x" * 3_000_000)
    print("echoed", len(next(echoes)), flush=True)
    for _ in range(100_000):
        if (latest := ask(b"")) != first:
            break
    outbox.put(b"old stream")
    print(latest.decode(), "beside the", next(echoes).decode())
    outbox.put(None)
    print("ended", list(echoes), echoes.code().name)


if len(sys.argv) > 1:
    call(sys.argv[1])
else:
    serve()
