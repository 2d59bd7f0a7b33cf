import type { ClientDuplexStream } from "@grpc/grpc-js";
import type { Columns } from "./columns.js";
import { type Connection, cancellable, SHORT_MS } from "./connection.js";
import { BetahatError, badResponse } from "./errors.js";
import * as pb from "./generated/betahat/v1/prediction.js";
import { type Prediction, type PredictOptions, predictRequest, toPrediction } from "./prediction.js";
import { Table } from "./table.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

interface Call {
  stream: ClientDuplexStream<pb.PredictStreamRequest, pb.PredictStreamResponse>;
  replies: AsyncIterator<pb.PredictStreamResponse>;
}

/**
 * Answers table after table over one call, and follows promotions. `timeoutMs` bounds the wait for each answer.
 *
 * An error ends that call and is not retried. The next table opens another.
 */
export class PredictStream {
  readonly #request: pb.PredictRequest;
  #call?: Call;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly connection: Connection,
    private readonly stub: pb.PredictionServiceClient,
    ref: string,
    private readonly options: PredictOptions,
  ) {
    this.#request = predictRequest(ref, options);
  }

  /** Calls that overlap take turns. */
  async predict(data: Columns | Table): Promise<Prediction> {
    const table = data instanceof Table ? data : Table.from(data);
    const answer = this.#turn.then(() => this.#answer(table));
    this.#turn = answer.catch(() => {});
    return answer;
  }

  close(): void {
    this.#call?.stream.cancel();
    this.#call = undefined;
  }

  async #answer(table: Table): Promise<Prediction> {
    const { timeoutMs = SHORT_MS, signal } = this.options;
    let late = false;
    // Ending the call keeps a late answer from passing for that of the next table.
    const timer = setTimeout(
      () => {
        late = true;
        this.close();
      },
      Math.min(timeoutMs, LONGEST_TIMER_MS),
    );
    try {
      const responses = await cancellable(this.#exchange(table), signal, () => this.close());
      return toPrediction(responses, table.length, this.#request.expectedDigest);
    } catch (error) {
      this.close();
      if (late) throw new BetahatError("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED", "the answer did not come in time");
      throw this.connection.translate(error);
    } finally {
      clearTimeout(timer);
    }
  }

  async #exchange(table: Table): Promise<pb.PredictResponse[]> {
    this.#call ??= this.#open();
    const { stream, replies } = this.#call;
    const responses: pb.PredictResponse[] = [];
    for (const rows of table.chunks()) {
      // The later chunks name no model, so the server keeps to the version that answered the first.
      stream.write({ request: { ...(responses.length ? pb.PredictRequest.create() : this.#request), rows } });
      const { value } = await replies.next();
      if (!value?.response) throw badResponse("ended early");
      responses.push(value.response);
    }
    return responses;
  }

  #open(): Call {
    const stream = this.stub.predictStream();
    // An error between two tables reaches the next through `replies`. Unheard, it would end the process.
    stream.on("error", () => {});
    return { stream, replies: stream[Symbol.asyncIterator]() };
  }
}
