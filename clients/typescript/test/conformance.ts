// Runs the steps of clients/conformance through this client: a line of JSON in, a line out.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import {
  BetahatError,
  Client,
  type Columns,
  type FitOptions,
  type PathOptions,
  type Prediction,
  type PredictOptions,
  type PredictStream,
  type PromoteOptions,
  type Report,
  type ServedRow,
  type Table,
} from "betahat-client";

type Step = FitOptions &
  PathOptions &
  PredictOptions &
  PromoteOptions &
  Record<"call" | "address" | "token" | "name" | "estimator" | "formula" | "ref", string> & {
    data: Columns;
    tls?: Record<string, string>;
    foldColumn?: string;
    noRetries?: boolean;
    skipInvalid?: boolean;
    interrupt?: boolean;
  };

let client: Client;
let stream: PredictStream;

function bits(number: number): [string] {
  return [String(new BigUint64Array(Float64Array.of(number).buffer)[0])];
}

function mapValues<T, U>(source: Record<string, T>, convert: (value: T) => U): Record<string, U> {
  return Object.fromEntries(Object.entries(source).map(([name, value]) => [name, convert(value)]));
}

function table(source: Table): object {
  const cells = (name: string) => (source.isText(name) ? source.texts(name) : Array.from(source.numbers(name), bits));
  return Object.fromEntries(source.names.map((name) => [name, cells(name)]));
}

function report({ stats, tables, notes }: Report): object {
  return { stats: mapValues(stats, bits), tables: mapValues(tables, table), notes };
}

function prediction({ rows, ...rest }: Prediction): object {
  const means = rows.map((row) => {
    try {
      return bits((row as ServedRow).number("mean"));
    } catch (error) {
      return (error as BetahatError).reason;
    }
  });
  return { ...rest, table: table(rest.table), statuses: rows.map(({ status }) => status), means };
}

async function fit(step: Step): Promise<object> {
  const control = new AbortController();
  const interruption = step.interrupt ? { signal: control.signal, onProgress: () => control.abort() } : {};
  try {
    const version = await client.fit(step.name, step.estimator, step.data, step.formula, { ...step, ...interruption });
    return {
      ref: version.ref,
      digest: version.digest,
      inputs: version.details?.inputs.length,
      report: report(version.report),
    };
  } catch (error) {
    if (control.signal.aborted) return { interrupted: true };
    throw error;
  }
}

async function run(step: Step): Promise<object> {
  step.folds ??= step.foldColumn;
  step.onInvalid = step.skipInvalid ? "skip" : "fail";
  switch (step.call) {
    case "connect": {
      const tls = step.tls && mapValues(step.tls, (file) => readFileSync(file));
      client?.close();
      client = new Client(step.address, { tls, token: step.token, retries: step.noRetries ? 0 : undefined });
      return {};
    }
    case "fit":
      return fit(step);
    case "path":
      return { report: report(await client.path(step.estimator, step.data, step.formula, step)) };
    case "promote": {
      const { alias, previousRef, ref } = await client.promote(step.ref, step);
      return { alias, previous: previousRef, ref };
    }
    case "predict":
      return prediction(await client.predict(step.ref, step.data, step));
    case "stream":
      stream?.close();
      stream = client.predictStream(step.ref, step);
      return {};
    case "send":
      return prediction(await stream.predict(step.data));
    case "model":
      return new Promise((resolve, reject) =>
        client.stubs.registry.getModel({ name: step.name }, (error, response) =>
          error ? reject(error) : resolve({ versions: response.model?.versionCount }),
        ),
      );
    default:
      throw new Error(`unknown call ${step.call}`);
  }
}

function refusal(error: unknown): object {
  if (!(error instanceof BetahatError)) throw error;
  return { code: error.code, reason: error.reason, message: error.message, logged: error.requestId !== "" };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await run(JSON.parse(line)).catch(refusal)));
}
process.exit();
