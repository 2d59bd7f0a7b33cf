import { isIPv4 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import * as grpc from "@grpc/grpc-js";
import { BetahatError, type Code, invalid } from "./errors.js";

/** The contents of PEM files. With none, the server must have a certificate that Node.js trusts. */
export interface Tls {
  ca?: string | Buffer;
  /** The client's own certificate, and its key. */
  certificate?: string | Buffer;
  key?: string | Buffer;
}

export interface ClientOptions {
  /** Turns encryption on. */
  tls?: Tls;
  /** Sent with every call. Except to loopback, it needs `tls`. */
  token?: string;
  /** How many more times to try a call while the server is unavailable. The default is 6. */
  retries?: number;
}

export interface CallOptions {
  /** The default is 30 s for a prediction, and an hour for the rest. `Infinity` means none. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

export const SHORT_MS = 30_000;
export const LONG_MS = 3_600_000;

type Stub<T> = new (address: string, credentials: grpc.ChannelCredentials, options: grpc.ClientOptions) => T;
type Unary<Request, Response> = (
  request: Request,
  metadata: grpc.Metadata,
  options: grpc.CallOptions,
  done: (error: grpc.ServiceError | null, response: Response) => void,
) => grpc.ClientUnaryCall;

/** The channel: credentials, deadlines, retries and errors. */
export class Connection {
  readonly #address: string;
  readonly #retries: number;
  readonly #channel: grpc.Channel;
  readonly #interceptors: grpc.Interceptor[];

  constructor(address: string, { tls, token, retries = 6 }: ClientOptions) {
    const local = isLoopback(address);
    if (token && !/^[!-~]+$/.test(token)) {
      throw invalid("INVALID_OPTION", "the token must be printable ASCII, with no space or line break");
    }
    if (token && !tls && !local) {
      throw invalid("INVALID_OPTION", `a token for ${address} would travel in the clear; turn on TLS`);
    }
    this.#address = address;
    this.#retries = retries;
    this.#interceptors = token ? [bearer(token)] : [];
    this.#channel = new grpc.Channel(address, tls ? encrypted(tls) : grpc.credentials.createInsecure(), {
      "grpc.max_receive_message_length": -1,
      // gRPC's own back-off grows to two minutes, long after a restarted server is back.
      "grpc.initial_reconnect_backoff_ms": 100,
      "grpc.max_reconnect_backoff_ms": 1000,
      "grpc.keepalive_time_ms": 60_000,
      "grpc.use_local_subchannel_pool": 1,
      "grpc.service_config_disable_resolution": 1,
      // A proxy named in the environment would carry the token off this machine.
      "grpc.enable_http_proxy": local ? 0 : 1,
    });
  }

  stub<T>(kind: Stub<T>): T {
    const options = { channelOverride: this.#channel, interceptors: this.#interceptors };
    return new kind(this.#address, grpc.credentials.createInsecure(), options);
  }

  close(): void {
    this.#channel.close();
  }

  unary<Request, Response>(method: Unary<Request, Response>, request: Request, options: CallOptions) {
    return this.attempt(options.timeoutMs ?? SHORT_MS, (deadline) => {
      let call: grpc.ClientUnaryCall;
      const outcome = new Promise<Response>((resolve, reject) => {
        call = method(request, new grpc.Metadata(), { deadline }, (error, response) =>
          error ? reject(error) : resolve(response),
        );
      });
      return cancellable(outcome, options.signal, () => call.cancel());
    });
  }

  /** Repeats an action while the server is unavailable, within one deadline. */
  async attempt<T>(timeoutMs: number, action: (deadline: number) => Promise<T>): Promise<T> {
    const deadline = Date.now() + timeoutMs;
    for (let tried = 0; ; tried++) {
      try {
        return await action(deadline);
      } catch (thrown) {
        const error = this.translate(thrown);
        const pause = Math.min(100 * 2 ** tried, 1000) * (0.8 + 0.4 * Math.random());
        const again = tried < this.#retries && Date.now() + pause < deadline;
        if (!(again && error instanceof BetahatError && error.code === "UNAVAILABLE")) throw error;
        await sleep(pause);
      }
    }
  }

  /** Anything but gRPC's own errors, such as one from a caller's callback, stays as it is. */
  translate(error: unknown): unknown {
    if (!(error instanceof Error && "metadata" in error && error.metadata instanceof grpc.Metadata)) return error;
    const { code, details, metadata } = error as grpc.ServiceError;
    // A stopping gRPC server cancels, in these words, the calls that it had not yet begun.
    const dropped = code === grpc.status.CANCELLED && details === "CANCELLED";
    const name = dropped ? "UNAVAILABLE" : (grpc.status[code] as Code);
    const [reason, requestId] = ["betahat-reason", "x-request-id"].map((key) => metadata.get(key)[0]?.toString());
    const unreached = name === "UNAVAILABLE" && !reason;
    const message = unreached ? `cannot reach a betahat server at ${this.#address} (${details})` : details;
    return new BetahatError(name, reason ?? name, message, requestId);
  }
}

/** Waits for a call's outcome, and cancels the call if the signal comes first. */
export async function cancellable<T>(outcome: Promise<T>, signal: AbortSignal | undefined, cancel: () => void) {
  if (signal?.aborted) cancel();
  signal?.addEventListener("abort", cancel);
  try {
    return await outcome;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

function isLoopback(address: string): boolean {
  const host = /^(.*):\d+$/.exec(address)?.[1] ?? "";
  return host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
}

function encrypted({ ca, certificate, key }: Tls): grpc.ChannelCredentials {
  const bytes = (pem?: string | Buffer) => (pem === undefined ? null : Buffer.from(pem));
  try {
    return grpc.credentials.createSsl(bytes(ca), bytes(key), bytes(certificate));
  } catch (error) {
    throw invalid("INVALID_OPTION", `cannot use the TLS settings: ${error}`);
  }
}

function bearer(token: string): grpc.Interceptor {
  return (options, next) =>
    new grpc.InterceptingCall(next(options), {
      start(metadata, listener, proceed) {
        metadata.set("authorization", `Bearer ${token}`);
        proceed(metadata, listener);
      },
    });
}
