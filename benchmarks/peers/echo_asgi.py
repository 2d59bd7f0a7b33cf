"""The floor under pyvoy: it reads each gRPC request and answers with a constant."""

START = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(b"content-type", b"application/grpc")],
    "trailers": True,
}
BODY = {"type": "http.response.body", "body": b"\0\0\0\0\2ok"}
END = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}


async def app(scope, receive, send):
    while (await receive())["more_body"]:
        pass
    for event in (START, BODY, END):
        await send(event)
