import { randomUUID } from "node:crypto";
import { Readable, type Writable } from "node:stream";
import type { ClientDuplexStream } from "@grpc/grpc-js";
import type { Columns } from "./columns.js";
import { type CallOptions, type ClientOptions, Connection, cancellable, LONG_MS, SHORT_MS } from "./connection.js";
import { BetahatError, badResponse } from "./errors.js";
import {
  PredictionServiceClient,
  type PredictRequest,
  type PredictResponse,
} from "./generated/betahat/v1/prediction.js";
import * as registry from "./generated/betahat/v1/registry.js";
import * as training from "./generated/betahat/v1/training.js";
import { costMessages, type Prediction, type PredictOptions, predictRequest, toPrediction } from "./prediction.js";
import { PredictStream } from "./stream.js";
import { Table } from "./table.js";
import {
  chunked,
  decodeReport,
  type FitOptions,
  type ModelOptions,
  type PathOptions,
  type Report,
  specFields,
  type Version,
  wholeNumber,
} from "./training.js";

export interface PromoteOptions extends CallOptions {
  /** The default is `live`. */
  alias?: string;
  /** The version that the alias must point to now. */
  expected?: string;
  /** Promotes even a version that would break the alias's callers. */
  force?: boolean;
  /** For the audit trail. */
  reason?: string;
  requestId?: string;
}

/** A connection to a server. Every call rejects with a `BetahatError`, and a retry never repeats an effect. */
export class Client {
  /** The generated stubs, for the calls that have no method here. They send the token, and give gRPC's own errors. */
  readonly stubs: {
    prediction: PredictionServiceClient;
    training: training.TrainingServiceClient;
    registry: registry.RegistryServiceClient;
  };
  readonly #connection: Connection;

  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    this.#connection = new Connection(address, options);
    this.stubs = {
      prediction: this.#connection.stub(PredictionServiceClient),
      training: this.#connection.stub(training.TrainingServiceClient),
      registry: this.#connection.stub(registry.RegistryServiceClient),
    };
  }

  close(): void {
    this.#connection.close();
  }

  /** Answers every row from one version. `ref` is a version (`pima@3`), an alias (`pima@staging`) or a bare name. */
  async predict(ref: string, data: Columns, options: PredictOptions = {}): Promise<Prediction> {
    const table = Table.from(data);
    const [rows, more] = table.chunks();
    if (more) {
      return this.#connection.attempt(options.timeoutMs ?? SHORT_MS, (deadline) => {
        const stream = this.predictStream(ref, { ...options, timeoutMs: deadline - Date.now() });
        return stream.predict(table).finally(() => stream.close());
      });
    }
    const request = { ...predictRequest(ref, options), rows };
    const method = this.stubs.prediction.predict.bind(this.stubs.prediction);
    const response = await this.#connection.unary<PredictRequest, PredictResponse>(method, request, options);
    return toPrediction([response], table.length, request.expectedDigest);
  }

  /** The stream opens with its first table. Close it when done. */
  predictStream(ref: string, options: PredictOptions = {}): PredictStream {
    return new PredictStream(this.#connection, this.stubs.prediction, ref, options);
  }

  /** Stores a new version of the model `name`. Aborting the signal stops the job. */
  async fit(
    name: string,
    estimator: string,
    data: Columns,
    formula: string,
    options: FitOptions = {},
  ): Promise<Version> {
    const { contract, validate, promote, force, reason } = options;
    const requestId = options.requestId || randomUUID();
    const bootstrap = wholeNumber("bootstrap", options.bootstrap ?? 0);
    wholeNumber("resamples", validate?.resamples ?? 0);
    const spec = {
      model: name,
      estimator,
      formula,
      bootstrap,
      contract,
      validate,
      promote,
      force,
      reason,
      requestId,
      ...specFields(options),
    };
    const table = Table.from(data);
    function* requests() {
      for (const chunk of chunked(table, { spec })) yield training.FitRequest.create(chunk);
    }
    try {
      const parts = await this.#job((deadline) => this.stubs.training.fit({ deadline }), requests, options);
      const version = registry.Version.create(parts[0]?.version);
      // A wide version's inputs come in several parts.
      if (version.details) version.details.inputs = parts.flatMap((part) => part.version?.details?.inputs ?? []);
      return { ...version, report: decodeReport(parts.map(({ report }) => report)) };
    } catch (error) {
      if (options.signal?.aborted || !(error instanceof BetahatError)) await this.#stop(requestId);
      throw error;
    }
  }

  /** Fits along a grid and reports the losses. It stores nothing. */
  async path(estimator: string, data: Columns, formula: string, options: PathOptions = {}): Promise<Report> {
    const spec = {
      estimator,
      formula,
      grids: options.grids,
      costs: costMessages(options.costs),
      ...specFields(options),
    };
    const [table, test] = [Table.from(data), options.test && Table.from(options.test)];
    function* requests() {
      for (const chunk of chunked(table, { spec })) yield training.PathRequest.create(chunk);
      for (const chunk of test ? chunked(test) : []) yield training.PathRequest.create({ ...chunk, isTest: true });
    }
    const parts = await this.#job((deadline) => this.stubs.training.path({ deadline }), requests, options);
    return decodeReport(parts.map(({ report }) => report));
  }

  /** Points an alias at a version, if that passes any gate. */
  async promote(ref: string, options: PromoteOptions = {}): Promise<registry.AliasChange> {
    const { alias, expected: expectedRef, force, reason } = options;
    const requestId = options.requestId || randomUUID();
    const { change } = await this.#connection.unary<registry.PromoteRequest, registry.PromoteResponse>(
      this.stubs.registry.promote.bind(this.stubs.registry),
      registry.PromoteRequest.create({ ref, alias, expectedRef, force, reason, requestId }),
      { ...options, timeoutMs: options.timeoutMs ?? LONG_MS },
    );
    return registry.AliasChange.create(change);
  }

  /** Sends the requests, and returns the parts of the result. */
  #job<Request, Response extends { job: training.Job | undefined }>(
    open: (deadline: number) => ClientDuplexStream<Request, Response>,
    requests: () => Iterable<Request>,
    { timeoutMs = LONG_MS, signal, onProgress }: ModelOptions,
  ): Promise<Response[]> {
    const receive = async (replies: AsyncIterable<Response>) => {
      const parts: Response[] = [];
      for await (const reply of replies) {
        if (reply.job?.state === training.JobState.JOB_STATE_SUCCEEDED) parts.push(reply);
        else if (reply.job) onProgress?.(reply.job);
      }
      if (!parts.length) throw badResponse("ended early");
      return parts;
    };
    return this.#connection.attempt(timeoutMs, (deadline) => {
      const call = open(deadline);
      Readable.from(requests(), { highWaterMark: 1 }).pipe<Writable>(call);
      return cancellable(receive(call), signal, () => call.cancel()).finally(() => call.cancel());
    });
  }

  /** A job outlives its call. If it cannot be stopped from here, its deadline still stops it. */
  async #stop(id: string): Promise<void> {
    const method = this.stubs.training.cancelJob.bind(this.stubs.training);
    await this.#connection.unary(method, { id }, { timeoutMs: 2000 }).catch(() => {});
  }
}
