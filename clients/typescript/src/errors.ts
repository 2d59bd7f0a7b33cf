import type { status } from "@grpc/grpc-js";

/** The name of a gRPC status. */
export type Code = keyof typeof status;

/** The one error that the client throws. Its message names the cause and the way out. */
export class BetahatError extends Error {
  override readonly name = "BetahatError";

  constructor(
    readonly code: Code,
    /** A stable name for programs, such as `UNSEEN_LEVEL`. Where the server gave none, it is the code. */
    readonly reason: string,
    message: string,
    /** Finds the call in the server's log. */
    readonly requestId = "",
  ) {
    super(message);
  }
}

/** For input that is refused before it is sent. */
export function invalid(reason: string, message: string): BetahatError {
  return new BetahatError("INVALID_ARGUMENT", reason, message);
}

export function badResponse(problem: string): BetahatError {
  return new BetahatError("INTERNAL", "INVALID_RESPONSE", `the server's answer ${problem}`);
}
