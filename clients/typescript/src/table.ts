import { type Column, type Columns, countRows, toColumns } from "./columns.js";
import { badResponse, invalid } from "./errors.js";
import * as pb from "./generated/betahat/v1/table.js";

const CHUNK_BYTES = 2 << 20;
// An answer can be much wider than its question.
const CHUNK_ROWS = 1 << 15;

/** Named columns of equal length. */
export class Table {
  /** The number of rows. */
  readonly length: number;

  private constructor(private readonly columns: Map<string, Column>) {
    const [length = 0, ...others] = [...columns.values()].map(countRows);
    if (others.some((other) => other !== length)) throw badResponse("has columns of unequal length");
    this.length = length;
  }

  /** Checks the columns and copies them. The calls do this themselves: it is for use with the generated stubs. */
  static from(data: Columns): Table {
    return new Table(toColumns(data));
  }

  /** Reads a table from its chunks, in the plain form or the packed. */
  static decode(chunks: (pb.Table | undefined)[]): Table {
    const parts = new Map<string, Column[]>();
    for (const [name, part] of chunks.flatMap((chunk) => chunk?.columns.flatMap(decodeColumns) ?? [])) {
      parts.set(name, [...(parts.get(name) ?? []), part]);
    }
    return new Table(new Map([...parts].map(([name, pieces]) => [name, join(pieces)])));
  }

  get names(): string[] {
    return [...this.columns.keys()];
  }

  /** A number that does not exist is NaN. A block comes row after row. */
  numbers(name: string): Float64Array {
    const column = this.columns.get(name);
    if (column && "numbers" in column) return column.numbers;
    throw this.#absent("numeric", name);
  }

  texts(name: string): (string | null)[] {
    const column = this.columns.get(name);
    if (column && "texts" in column) return column.texts;
    // With no rows, the wire cannot tell text from numbers.
    if (column && !this.length) return [];
    throw this.#absent("text", name);
  }

  isText(name: string): boolean {
    return "texts" in (this.columns.get(name) ?? {});
  }

  /** Cuts the table into at least one message, each of about 2 MiB at most. */
  *chunks(): Generator<pb.Table> {
    let size = 0;
    for (const column of this.columns.values()) {
      size +=
        "texts" in column ? 4 * this.length + [...new Set(column.texts)].join("").length : column.numbers.byteLength;
    }
    const step = Math.min(Math.max(Math.floor((this.length * CHUNK_BYTES) / Math.max(size, 1)), 1), CHUNK_ROWS);
    for (let start = 0; start < Math.max(this.length, 1); start += step) yield this.#encode(start, start + step);
  }

  #encode(start: number, end: number): pb.Table {
    const columns: Partial<pb.Column>[] = [];
    let run = new Map<string, Uint8Array>();
    const endRun = () => {
      if (run.size) columns.push({ names: [...run.keys()], packedNumbers: Buffer.concat([...run.values()]) });
      run = new Map();
    };
    for (const [name, column] of this.columns) {
      if ("texts" in column) {
        endRun();
        columns.push({ name, ...encodeTexts(column.texts.slice(start, end)) });
        continue;
      }
      const { numbers, width, axis } = column;
      const packedNumbers = pack(numbers.subarray(start * width, end * width));
      if (width === 1 && !axis.length) {
        run.set(name, packedNumbers);
      } else {
        endRun();
        columns.push({ name, width, axis, packedNumbers });
      }
    }
    endRun();
    return pb.Table.create({ columns });
  }

  #absent(kind: string, name: string): Error {
    return invalid("UNKNOWN_COLUMN", `there is no ${kind} column \`${name}\` among ${this.names.join(", ")}`);
  }
}

function pack(numbers: Float64Array): Uint8Array {
  const packed = Buffer.alloc(numbers.byteLength);
  for (const [index, number] of numbers.entries()) packed.writeDoubleLE(number, 8 * index);
  return packed;
}

function encodeTexts(texts: (string | null)[]): Partial<pb.Column> {
  const positions = new Map<string, number>();
  const packedCodes = Buffer.alloc(4 * texts.length);
  for (const [row, text] of texts.entries()) {
    if (text !== null && !positions.has(text)) positions.set(text, positions.size);
    packedCodes.writeInt32LE(positions.get(text as string) ?? -1, 4 * row);
  }
  return { texts: [...positions.keys()], packedCodes };
}

function unpack<T>(bytes: Uint8Array, size: number, read: (view: DataView, offset: number) => T): T[] {
  if (bytes.length % size) throw badResponse("has a malformed column");
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  return Array.from({ length: bytes.length / size }, (_, index) => read(view, size * index));
}

function decodeColumns(message: pb.Column): [string, Column][] {
  const { name, names, nulls, axis } = message;
  const texts: (string | null)[] = message.packedCodes.length
    ? unpack(message.packedCodes, 4, (view, at) => message.texts[view.getInt32(at, true)] ?? null)
    : [...message.texts, ...message.booleans.map(String)];
  if (texts.length) {
    for (const row of nulls) texts[row] = null;
    return [[name, { texts }]];
  }
  const packed = unpack(message.packedNumbers, 8, (view, at) => view.getFloat64(at, true));
  const numbers = Float64Array.from(packed.length ? packed : message.numbers);
  const width = message.width || 1;
  for (const row of nulls) numbers.fill(Number.NaN, row * width, (row + 1) * width);
  if (!names.length) return [[name, { numbers, width, axis }]];
  const rows = numbers.length / names.length;
  return names.map((each, index) => [
    each,
    { numbers: numbers.subarray(index * rows, (index + 1) * rows), width, axis },
  ]);
}

function join(parts: Column[]): Column {
  const numeric = parts.filter((part) => "numbers" in part);
  if (!numeric[0]) return { texts: parts.flatMap((part) => ("texts" in part ? part.texts : [])) };
  const numbers = new Float64Array(numeric.reduce((sum, part) => sum + part.numbers.length, 0));
  let offset = 0;
  for (const part of numeric) {
    numbers.set(part.numbers, offset);
    offset += part.numbers.length;
  }
  return { ...numeric[0], numbers };
}
