import type { Columns } from "./columns.js";
import type { CallOptions } from "./connection.js";
import { invalid } from "./errors.js";
import type * as registry from "./generated/betahat/v1/registry.js";
import type { Report as ReportMessage } from "./generated/betahat/v1/table.js";
import type * as pb from "./generated/betahat/v1/training.js";
import type { Costs } from "./prediction.js";
import { Table } from "./table.js";

type Json = string | number | boolean | null | readonly Json[] | { readonly [key: string]: Json };

/** What a fit and a path have in common. */
export interface ModelOptions extends CallOptions {
  params?: Record<string, Json>;
  /** The column of prior weights. */
  weights?: string;
  /** A count for cross-validation, or a column of fold labels. */
  folds?: number | string;
  /** A column, such as the patient, whose rows must stay in one fold. */
  groups?: string;
  loss?: string;
  seed?: number;
  onProgress?: (job: pb.Job) => void;
}

export interface FitOptions extends ModelOptions {
  /** A count of resamples. */
  bootstrap?: number;
  /** Gives columns their units and plausible ranges. */
  contract?: Record<string, Partial<pb.Declared>>;
  /** Adds an internal validation of the whole fit to the report. */
  validate?: Partial<pb.Resampling>;
  /** Makes the new version live. `force` and `reason` are then as for `promote`. */
  promote?: boolean;
  force?: boolean;
  reason?: string;
  /** Also the job's id. A repeated call with the same one joins its job or returns its version. */
  requestId?: string;
}

export interface PathOptions extends ModelOptions {
  /** The values to try, of at most two parameters. What is left out is the estimator's choice. */
  grids?: Partial<pb.Grid>[];
  /** Rows for `test_loss`. */
  test?: Columns;
  /** Makes the loss the mean cost of the class of least expected loss. */
  costs?: Costs;
}

/** What a fit or a path found. */
export interface Report {
  stats: Record<string, number>;
  tables: Record<string, Table>;
  notes: string[];
}

/** A stored fit, and its report. */
export type Version = registry.Version & { report: Report };

/** Reads a report from its parts. */
export function decodeReport(parts: (ReportMessage | undefined)[]): Report {
  const stats = parts.flatMap((part) => part?.stats ?? []);
  const tables = parts.flatMap((part) => part?.tables ?? []);
  const whole = (name: string) => Table.decode(tables.filter((part) => part.name === name).map(({ table }) => table));
  return {
    stats: Object.fromEntries(stats.map(({ name, value }) => [name, value ?? Number.NaN])),
    tables: Object.fromEntries([...new Set(tables.map(({ name }) => name))].map((name) => [name, whole(name)])),
    notes: parts.flatMap((part) => part?.notes ?? []),
  };
}

export function specFields({ params, weights, folds, groups, loss, seed = 0 }: ModelOptions) {
  const count = typeof folds === "number" ? wholeNumber("folds", folds) : undefined;
  const validation = { groups, loss, foldCount: count, foldColumn: typeof folds === "string" ? folds : undefined };
  return { params, weights, validation, seed: BigInt(wholeNumber("seed", seed, 53)) };
}

export function wholeNumber(option: string, value: number, bits = 32): number {
  if (Number.isInteger(value) && value >= 0 && value < 2 ** bits) return value;
  throw invalid("INVALID_OPTION", `\`${option}\` must be a whole number from 0 to 2^${bits} - 1`);
}

/** The messages that carry a table, with `first` and the count of rows in the first. */
export function* chunked(table: Table, first: object = {}) {
  let head: object = { ...first, totalRows: BigInt(table.length) };
  for (const rows of table.chunks()) {
    yield { ...head, rows };
    head = {};
  }
}
