import type { CallOptions } from "./connection.js";
import { BetahatError, badResponse, invalid } from "./errors.js";
import * as pb from "./generated/betahat/v1/prediction.js";
import { Table } from "./table.js";

/** The loss from each mistake. It is indexed by the true class, then the predicted. */
export type Costs = Record<string, Record<string, number>>;

export interface PredictOptions extends CallOptions {
  interval?: "confidence" | "prediction";
  /** The interval's coverage. The default is 0.95. */
  level?: number;
  /** With `skip`, only the rows that cannot be predicted are refused. Otherwise one fails the whole call. */
  onInvalid?: "fail" | "skip";
  /** Makes `label` the class of least expected loss. */
  costs?: Costs;
  /** Lets only the version with this digest answer. */
  digest?: string;
  /** States the unit of each column named. The call is refused unless the version's contract has the same. */
  units?: Record<string, string>;
  /** Asks for the columns `baseline` and `contribution[TERM]`. */
  contributions?: boolean;
}

export interface ServedRow {
  /** An `extrapolated` row is served, but the training data does not vouch for it. */
  status: "ok" | "extrapolated";
  reason: string;
  /** The row's value in a column such as `mean`. */
  number(name: string): number;
  /** The row's value in a column such as `label`. */
  text(name: string): string;
}

/** It has no values, so the compiler makes you look at `status` before you ask for one. */
export interface RefusedRow {
  status: "refused";
  reason: string;
}

export type Row = ServedRow | RefusedRow;

/** A row of answers for each row sent, and the version that made them. */
export interface Prediction {
  ref: string;
  digest: string;
  /** Of two classes, the one whose probability is `mean`. */
  event: string;
  rows: Row[];
  /** The same answers by column. A refused row's numbers are NaN. */
  table: Table;
}

const INTERVALS = new Map([
  [undefined, pb.Interval.INTERVAL_UNSPECIFIED],
  ["confidence", pb.Interval.INTERVAL_CONFIDENCE],
  ["prediction", pb.Interval.INTERVAL_PREDICTION],
]);

export function costMessages(costs: Costs = {}): pb.Cost[] {
  return Object.entries(costs).flatMap(([truth, losses]) =>
    Object.entries(losses).map(([predicted, cost]) => ({ truth, predicted, cost })),
  );
}

/** All but the rows. */
export function predictRequest(ref: string, options: PredictOptions): pb.PredictRequest {
  const interval = INTERVALS.get(options.interval);
  if (interval === undefined) throw invalid("INVALID_OPTION", "`interval` must be `confidence` or `prediction`");
  // On a stream, a request without a model would continue the one before.
  if (!ref) throw invalid("INVALID_NAME", "name the model to ask");
  return pb.PredictRequest.create({
    model: ref,
    interval,
    level: options.level,
    onInvalid: options.onInvalid === "skip" ? pb.OnInvalid.ON_INVALID_SKIP : undefined,
    costs: costMessages(options.costs),
    units: options.units,
    contributions: options.contributions,
    expectedDigest: options.digest,
  });
}

export function toPrediction(responses: pb.PredictResponse[], rows: number, pinned: string): Prediction {
  if (pinned && responses.some(({ digest }) => digest !== pinned)) {
    throw badResponse("comes from another version than the pinned one");
  }
  const table = Table.decode(responses.map(({ predictions }) => predictions));
  if (table.length !== rows || !["status", "reason"].every((name) => table.names.includes(name))) {
    throw badResponse("lacks a status for each row");
  }
  const { ref, digest, event } = responses[0] as pb.PredictResponse;
  return {
    ref,
    digest,
    event,
    table,
    rows: table.texts("status").map((status, index) => new Answer(status, table, index)),
  };
}

class Answer {
  readonly status: Row["status"];
  readonly reason: string;
  readonly #table: Table;
  readonly #index: number;

  constructor(status: string | null, table: Table, index: number) {
    this.status = status === "ok" || status === "extrapolated" ? status : "refused";
    this.reason = table.texts("reason")[index] ?? "";
    this.#table = table;
    this.#index = index;
  }

  number(name: string): number {
    return this.#served().numbers(name)[this.#index] ?? Number.NaN;
  }

  text(name: string): string {
    return this.#served().texts(name)[this.#index] ?? "";
  }

  /** JavaScript has no compiler to stop the question. */
  #served(): Table {
    if (this.status !== "refused") return this.#table;
    throw new BetahatError("FAILED_PRECONDITION", "ROW_REFUSED", `row ${this.#index + 1} was refused: ${this.reason}`);
  }
}
