"""grpcio's side of the interop test.

    peer.py serve         prints its port, then a JSON line for each attempt, until stdin closes
    peer.py call PORT N   makes the calls of script N and prints each one's code

A step of a script is a status code and any of these words: `headers` or `message` to send one
first, `pushback=MS`, and `hang`. A call's last step repeats.
"""

import collections
import faulthandler
import json
import pathlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

HERE = pathlib.Path(__file__).parent
SCRIPTS = json.loads((HERE / "scripts.json").read_text())


def serve():
    attempts, lock = collections.Counter(), threading.Lock()

    def play(requests, context):
        metadata = dict(context.invocation_metadata())
        left = context.time_remaining()
        seen = {
            "call": metadata["call"],
            "previous": metadata.get("grpc-previous-rpc-attempts"),
            "at": time.monotonic(),
            "left": left if left is not None and left < 3600 else None,
            "sizes": [len(request) for request in requests],
        }
        _, script, call = seen["call"].split()
        steps = SCRIPTS[int(script)]["calls"][int(call)]
        with lock:
            code, *words = steps[min(attempts[seen["call"]], len(steps) - 1)].split()
            attempts[seen["call"]] += 1
            options = dict(word.partition("=")[::2] for word in words)
            seen["pushback"] = options.get("pushback")
            print(json.dumps(seen), flush=True)

        if "hang" in options:
            while context.is_active():
                time.sleep(0.02)
            return
        if "headers" in options:
            context.send_initial_metadata([("committed", "yes")])
        if "message" in options or code == "OK":
            yield b""
        if "pushback" in options:
            context.set_trailing_metadata([("grpc-retry-pushback-ms", options["pushback"])])
        context.set_code(grpc.StatusCode[code])

    # On the wire every kind of call is a two-way stream.
    methods = {script["method"]: grpc.stream_stream_rpc_method_handler(play) for script in SCRIPTS}
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("shop.Shop", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0).wait()


def item(size):
    """An encoded `shop.Item` whose name has `size` bytes."""
    length, rest = bytearray(), size
    while rest > 0x7F:
        length.append(rest & 0x7F | 0x80)
        rest >>= 7
    return b"\n" + bytes(length) + bytes([rest]) + b"x" * size


def call(port, number):
    faulthandler.dump_traceback_later(60, exit=True)
    script = SCRIPTS[number]
    options = [("grpc.service_config", (HERE / "service_config.json").read_text()), ("grpc.enable_http_proxy", 0)]
    path, message = f"/shop.Shop/{script['method']}", item(script.get("size", 1))
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        for index in range(len(script["calls"])):
            settings = {"metadata": [("call", f"grpcio {number} {index}")], "timeout": script.get("timeout")}
            messages = iter([message] * script.get("messages", 1))
            try:
                match script["method"]:
                    case "Upload":
                        channel.stream_unary(path)(messages, **settings)
                    case "List":
                        list(channel.unary_stream(path)(message, **settings))
                    case "Chat":
                        list(channel.stream_stream(path)(messages, **settings))
                    case _:
                        channel.unary_unary(path)(message, **settings)
                print("OK")
            except grpc.RpcError as error:
                print(error.code().name)


if sys.argv[1] == "serve":
    serve()
else:
    call(sys.argv[2], int(sys.argv[3]))
