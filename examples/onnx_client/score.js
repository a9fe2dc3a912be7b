// Scores raw rows with an ONNX export, and nothing of autoctr's.
//
//     node score.js EXPORT < rows.jsonl    prints each row's prediction
//     node score.js EXPORT --check         checks this client against the export's test vectors
//
// Give long ids as text, and times in ISO 8601 or as seconds since 1970.
const assert = require("node:assert");
const fs = require("node:fs");
const path = require("node:path");
const ort = require("onnxruntime-node");

function fnv(text) {
  let key = 0xcbf29ce484222325n;
  for (const byte of Buffer.from(text)) key = BigInt.asIntN(64, (key ^ BigInt(byte)) * 0x100000001b3n);
  return key;
}

const MISSING = /^(|na|n\/a|#n\/a|nan|null|none|<na>|\\n)$/i;
const FLAGS = { true: "1", yes: "1", t: "1", y: "1", false: "0", no: "0", f: "0", n: "0" };

function key(cell, { exact, value_type }) {
  let text = String(cell ?? "").replace(/^[\0- ]+|[\0- ]+$/g, "");
  if (MISSING.test(text)) return 0n;
  if (value_type === "flag") text = FLAGS[text.toLowerCase()] ?? text;
  if (value_type === "time") text = String(seconds(cell));
  if (value_type === "number") text = text.replace(/^(-?\d+\.\d+?)0+$/, "$1");
  text = text.replace(/^(-?\d+)\.0+$/, "$1");
  if (exact) return fnv(/^(true|false)$/i.test(text) ? text.toLowerCase() : text);
  return fnv(text.normalize("NFC").toLowerCase().replace(/^0+(?=\d+$)/, ""));
}

function number(cell) {
  return MISSING.test(String(cell ?? "").trim()) ? NaN : Number(cell);
}

function seconds(cell) {
  if (!/^\d{4}-\d\d-\d\d/.test(cell)) return number(cell);
  const hasNoZone = /:\d\d(\.\d+)?$/.test(cell) && !/[+-]\d\d:\d\d$/.test(cell);
  return Date.parse(hasNoZone ? `${cell.replace(" ", "T")}Z` : cell) / 1000;
}

const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"];
const ALONE = `${UNSPACED.map((script) => `\\p{sc=${script}}`).join("")}ー\\p{Sc}\\p{So}?!%`;
const WORD = new RegExp(`[${ALONE}]|(?:(?![${ALONE}])[\\p{L}\\p{M}\\p{N}])+`, "gu");

function characters(cell) {
  const text = String(cell ?? "").normalize("NFC").trim();
  return MISSING.test(text) ? [] : [...[...text].slice(0, 2000).join("").trim().replace(/\s+/g, " ")];
}

function words(cell) {
  const folded = characters(cell).join("").normalize("NFKC").toLowerCase().replaceAll("ß", "ss").replaceAll("ς", "σ");
  const found = (folded.replace(/['’ʼ\p{Cf}]/gu, "").match(WORD) ?? []).slice(0, 127);
  if (found.length === 1) {
    const marked = [...`<${found[0]}>`].slice(0, 127);
    for (let end = 3; end <= marked.length; end++) found.push(`#${marked.slice(end - 3, end).join("")}`);
  }
  return found.map((word) => fnv(`_${word}`));
}

function keys(cell, input) {
  const values = Array.isArray(cell) ? cell : String(cell ?? "").split(input.separator);
  return values.map((value) => key(value, input));
}

const READERS = { key, keys, number, seconds, words, length: (cell) => characters(cell).length };

function tensor(values, { type, shape }) {
  if (shape.length === 1) return new ort.Tensor(type, values, [values.length]);
  const width = values.reduce((most, list) => Math.max(most, list.length), 1);
  const padded = values.flatMap((list) => [...list, ...Array(width - list.length).fill(0n)]);
  return new ort.Tensor(type, padded, [values.length, width]);
}

async function main(folder, flag) {
  const read = (name) => JSON.parse(fs.readFileSync(path.join(folder, name), "utf8"));
  const layout = read("inputs.json");
  const session = await ort.InferenceSession.create(path.join(folder, "model.onnx"));

  async function predict(valuesOf) {
    const inputs = Object.entries(layout.inputs).map(([name, input]) => [name, tensor(valuesOf(name, input), input)]);
    return Array.from((await session.run(Object.fromEntries(inputs)))[layout.output].data);
  }

  if (flag === "--check") {
    const vectors = read("test_vectors.json");
    const spelled = (exact) => vectors.keys.text.map((text) => String(key(text, { exact })));
    assert.deepStrictEqual([spelled(false), spelled(true)], [vectors.keys.key, vectors.keys.exact_key]);
    if (vectors.words) {
      assert.deepStrictEqual(vectors.words.text.map((text) => words(text).map(String)), vectors.words.words);
      assert.deepStrictEqual(vectors.words.text.map(READERS.length), vectors.words.length);
    }
    const typed = (value) => (Array.isArray(value) ? value.map(typed) : typeof value === "string" ? BigInt(value) : (value ?? NaN));
    const found = await predict((name) => typed(vectors.inputs[name]));
    vectors.output.flat().forEach((expected, place) => {
      assert.ok(Math.abs(found[place] - expected) <= (expected > 1 ? 1e-4 * expected : 1e-5), `output ${place} differs`);
    });
    console.log("The test vectors agree.");
    return;
  }
  const rows = fs.readFileSync(0, "utf8").split("\n").filter((line) => line.trim()).map((line) => JSON.parse(line));
  const found = await predict((name, input) => {
    if (input.feature) throw new Error(`the input ${name} holds a feature that this client does not compute`);
    const lacking = rows.findIndex((row) => !(input.column in row));
    if (lacking >= 0) throw new Error(`row ${lacking + 1} has no ${input.column}; give null for a missing value`);
    return rows.map((row) => READERS[input.holds](row[input.column], input));
  });
  const width = layout.predictions.length;
  rows.forEach((_, row) => console.log(found.slice(row * width, (row + 1) * width).join(",")));
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
