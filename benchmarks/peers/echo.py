"""The floor: grpc.aio on uvloop, answering each request with a constant, of the given size for a large one."""

import sys

import grpc
import uvloop

PORT, LARGE_REPLY = sys.argv[1], bytes(int(sys.argv[2]))


async def answer(request, context):
    return LARGE_REPLY if len(request) > len(LARGE_REPLY) else b"ok"


async def answer_stream(requests, context):
    while await context.read() is not grpc.aio.EOF:
        await context.write(b"ok")


async def main():
    server = grpc.aio.server()
    handlers = {
        "Call": grpc.unary_unary_rpc_method_handler(answer),
        "Stream": grpc.stream_stream_rpc_method_handler(answer_stream),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Floor", handlers)])
    server.add_insecure_port(f"127.0.0.1:{PORT}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main())
