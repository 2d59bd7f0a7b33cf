export { Client, type PromoteOptions } from "./client.js";
export type { Block, Columns } from "./columns.js";
export type { CallOptions, ClientOptions, Tls } from "./connection.js";
export { BetahatError, type Code } from "./errors.js";
export type { Costs, Prediction, PredictOptions, RefusedRow, Row, ServedRow } from "./prediction.js";
export type { PredictStream } from "./stream.js";
export { Table } from "./table.js";
export { decodeReport, type FitOptions, type PathOptions, type Report, type Version } from "./training.js";
