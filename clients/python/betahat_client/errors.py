"""The one exception that the client raises."""


class BetahatError(Exception):
    """`code` is a gRPC status name, and `reason` a stable name for programs. The text says what to do."""

    def __init__(self, code: str, reason: str, message: str, request_id: str = "") -> None:
        super().__init__(code, reason, message, request_id)
        self.code = code
        self.reason = reason
        self.message = message
        self.request_id = request_id  # finds the call in the server's log

    def __str__(self) -> str:
        return self.message


def invalid(reason: str, message: str) -> BetahatError:
    """For input that is refused before it is sent."""
    return BetahatError("INVALID_ARGUMENT", reason, message)


def bad_response(problem: str) -> BetahatError:
    """For an answer that does not fit its question."""
    return BetahatError("INTERNAL", "INVALID_RESPONSE", f"the server's answer {problem}")
