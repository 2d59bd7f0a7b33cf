import { invalid } from "./errors.js";

type Missing = null | undefined;
type Numbers = ArrayLike<number | Missing>;

/** A column with several numbers in each row, such as a spectrum, and where each lies, such as its wavelength. */
export interface Block {
  rows: readonly (Numbers | Missing)[];
  axis?: ArrayLike<number>;
}

type Values = Numbers | readonly (string | Missing)[] | readonly (boolean | Missing)[] | Block["rows"] | Block;

/** An array or typed array for each name. `null`, `undefined` and NaN are missing. An array of arrays is a block. */
export type Columns = Readonly<Record<string, Values>> | ReadonlyMap<string, Values>;

/** Numbers lie row after row. */
export type Column = { numbers: Float64Array; width: number; axis: number[] } | { texts: (string | null)[] };

export function countRows(column: Column): number {
  return "texts" in column ? column.texts.length : column.numbers.length / column.width;
}

export function toColumns(data: Columns): Map<string, Column> {
  const columns = new Map<string, Column>();
  let first: { name: string; rows: number } | undefined;
  for (const [name, values] of data instanceof Map ? data : Object.entries(data)) {
    if (name === "" || !name.isWellFormed()) throw invalid("INVALID_TABLE", `a column cannot be called \`${name}\``);
    const column = toColumn(name, values);
    const rows = countRows(column);
    first ??= { name, rows };
    if (rows !== first.rows) {
      throw invalid("INVALID_TABLE", `column \`${name}\` has ${rows} rows, but \`${first.name}\` has ${first.rows}`);
    }
    columns.set(name, column);
  }
  if (!first) throw invalid("INVALID_TABLE", "the data has no columns");
  return columns;
}

function toColumn(name: string, values: Values): Column {
  if (values instanceof Float64Array) return { numbers: values.slice(), width: 1, axis: [] };
  if (!isArray(values)) {
    const { rows, axis = [] } = Object(values);
    if (Array.isArray(rows)) return fromBlock(name, rows, Array.from(axis));
    throw invalid("INVALID_TABLE", `column \`${name}\` must be an array, with a value for each row`);
  }
  const cells = Array.from<unknown>(values);
  if (cells.every(isNumber)) return { numbers: Float64Array.from(cells, orNaN), width: 1, axis: [] };
  if (cells.some(isArray)) return fromBlock(name, cells, []);
  const texts = cells.map((cell) => {
    if (isMissing(cell)) return null;
    if (typeof cell === "boolean" || (typeof cell === "string" && cell.isWellFormed())) return String(cell);
    throw invalid("INVALID_TABLE", `column \`${name}\` must hold only numbers, or only booleans and Unicode text`);
  });
  return { texts };
}

function fromBlock(name: string, rows: unknown[], axis: number[]): Column {
  const width = rows.find(isArray)?.length || axis.length || 1;
  const numbers = new Float64Array(rows.length * width).fill(Number.NaN);
  rows.forEach((row, index) => {
    if (isMissing(row)) return;
    const cells = isArray(row) ? Array.from(row) : [];
    if (cells.length !== width || !cells.every(isNumber)) {
      throw invalid("INVALID_TABLE", `the rows of the block \`${name}\` must be numbers, and equally many`);
    }
    numbers.set(cells.map(orNaN), index * width);
  });
  return { numbers, width, axis };
}

function isArray(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);
}

function isMissing(cell: unknown): boolean {
  return cell === null || cell === undefined || Number.isNaN(cell);
}

function isNumber(cell: unknown): cell is number | Missing {
  return typeof cell === "number" || isMissing(cell);
}

// A typed array would store null as 0.
function orNaN(cell: number | Missing): number {
  return cell ?? Number.NaN;
}
