import assert from "node:assert/strict";
import { test } from "node:test";
import { type Columns, Table } from "betahat-client";

test("ordinary arrays become columns, and nothing missing becomes 0", () => {
  const table = Table.from({
    typed: Float32Array.of(0.5, 2),
    holes: new Array(2),
    block: [undefined, Int16Array.of(1, 2)],
    flags: [true, null],
  });
  assert.deepEqual([...table.numbers("typed")], [0.5, 2]);
  assert.deepEqual([...table.numbers("holes")], [NaN, NaN]);
  assert.deepEqual([...table.numbers("block")], [NaN, NaN, 1, 2]);
  assert.deepEqual(table.texts("flags"), ["true", null]);
  assert.deepEqual(Table.from(new Map([["x", [1]]])).names, ["x"]);
});

test("what would change on the way is refused", () => {
  for (const x of [null, 1.5, "text", [1n], [1, "2"], ["\ud800"], [["1"]], [new Date()], [[1], 2]]) {
    assert.throws(() => Table.from({ x } as Columns), { code: "INVALID_ARGUMENT", reason: "INVALID_TABLE" });
  }
});
