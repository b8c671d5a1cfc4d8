// An independent verifier of Mizan's evidence, written from docs/receipts.md. Needs Node.js 26.
//   node verify.mjs FILE KEYS [CHECKPOINT]
// FILE is a receipt, a JSONL log or a disclosure. An HMAC secret goes in MIZAN_RECEIPT_SECRET.
// It does not check a receipt against the JSON Schema, nor the logic of its `proofs`.
import { createHash, createHmac, createPublicKey, timingSafeEqual, verify } from "node:crypto";
import { readFileSync } from "node:fs";

const check = (ok, why) => { if (!ok) throw new Error(why); };
const read = (path) => new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path));
const sha256 = (...parts) =>
  parts.reduce((hash, part) => hash.update(Buffer.from(part)), createHash("sha256")).digest();
const only = (object, names) => Object.keys(object).every((name) => names.includes(name));

function decode(text, encoding) {
  const bytes = Buffer.from(text, encoding); // This skips what it cannot read, so compare.
  check(bytes.toString(encoding) === text, `malformed ${encoding}`);
  return bytes;
}

// JSON.parse hides repeated keys and reads 1.0 as 1, so look at the text outside strings too.
function parse(text) {
  const value = JSON.parse(text);
  const bare = (json) => json.replace(/\\./g, "").replace(/"[^"]*"/g, "");
  const members = (json) => bare(json).split(":").length;
  check(!/\d[.eE]/.test(bare(text)), "a number is a float");
  check(members(text) === members(JSON.stringify(value)), "a JSON key is repeated");
  return value;
}

function canonical(value) {
  if (typeof value === "number") check(Number.isSafeInteger(value), "an integer is too large");
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonical)}]`;
  // By code point: the default sort compares UTF-16 units, which differs above U+FFFF.
  const names = Object.keys(value).sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  return `{${names.map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`)}}`;
}

// Each key has its `mark`, which goes into a checkpoint's hint, and a test of a signature.
function loadKeys(path, secret) {
  const file = JSON.parse(read(path));
  const keys = (file.keys ?? [file]).map(({ public_key, revoked }) => {
    const raw = decode(public_key.toLowerCase(), "hex");
    const jwk = { kty: "OKP", crv: "Ed25519", x: raw.toString("base64url") };
    const key = createPublicKey({ key: jwk, format: "jwk" });
    const signed = (text, value) => verify(null, Buffer.from(text), key, value);
    return { algorithm: "Ed25519", revoked, mark: [1, ...raw], signed };
  });
  if (secret) {
    const mac = (text) => createHmac("sha256", secret).update(text).digest();
    const signed = (text, value) => value.length === 32 && timingSafeEqual(mac(text), value);
    const mark = [255, ...Buffer.from("mizan-hmac-sha256")];
    keys.push({ algorithm: "HMAC-SHA256", mark, signed });
  }
  // Revoked keys go first, so that a second, older entry for one cannot hide its revocation.
  return keys.sort((a, b) => !a.revoked - !b.revoked);
}

const leaf = (receipt) => sha256([0], canonical(receipt));
const split = (size, left = 1) => (left * 2 < size ? split(size, left * 2) : left);

function root(leaves) {
  if (leaves.length < 2) return leaves[0] ?? sha256();
  const left = split(leaves.length);
  return sha256([1], root(leaves.slice(0, left)), root(leaves.slice(left)));
}

// The root that an audit path leads to, or null if the path does not fit that place in the tree.
function climb(hash, index, size, path) {
  if (size === 1 || !path.length) return size === 1 && index === 0 && !path.length ? hash : null;
  const left = split(size), sibling = decode(path.at(-1), "base64"), rest = path.slice(0, -1);
  const pair = index < left
    ? [climb(hash, index, left, rest), sibling]
    : [sibling, climb(hash, index - left, size - left, rest)];
  return pair.every((half) => half?.length === 32) ? sha256([1], ...pair) : null;
}

// `isKept` says whether the receipt is shown to be in the tree kept when its key was revoked.
function verifyReceipt(receipt, keys, isKept = () => false) {
  const { signature, ...body } = receipt;
  check(body.schema_version === "mizan.receipt/0" && signature, "not a signed receipt");
  check(only(signature, ["algorithm", "key_id", "value"]), "the signature has an unknown field");
  check(!("key_id" in body) || body.key_id === signature.key_id, "the two key ids differ");
  const text = canonical(body), value = decode(signature.value, "hex");
  const key = keys.find((k) => k.algorithm === signature.algorithm && k.signed(text, value));
  check(key, "the receipt's signature is not by a given key");
  if (key.revoked) check(key.revoked.kept && isKept(key.revoked.kept), "its key is revoked");
}

function openCheckpoint(text, keys) {
  const note = /^(mizan\/(\S+)\n(0|[1-9]\d{0,14})\n(\S+)\n)\n((?:— \S+ \S+\n)+)$/.exec(text);
  check(note, "malformed checkpoint");
  const [, body, log_id, size, hash, lines] = note, name = `mizan/${log_id}`;
  const values = lines.split("\n").filter((line) => line.startsWith(`— ${name} `))
    .map((line) => decode(line.split(" ")[2], "base64"));
  const key = keys.find((k) => values.some((value) =>
    value.subarray(0, 4).equals(sha256(name, "\n", k.mark).subarray(0, 4)) &&
    k.signed(body, value.subarray(4))));
  check(key, "the checkpoint's signature is not by a given key");
  return { log_id, size: Number(size), root: decode(hash, "base64").toString("hex"), key };
}

function verifyLog(text, keys, checkpoint) {
  const lines = text.split("\n").filter((line) => line.trim()).map(parse);
  check(lines.length, "the log has no receipts");
  const leaves = lines.map((line) => leaf(line.receipt ?? null)), roots = new Map();
  const holds = ({ size, root: expected }) => {
    if (!roots.has(size)) roots.set(size, root(leaves.slice(0, size)).toString("hex"));
    return size <= leaves.length && roots.get(size) === expected;
  };
  let prev = "0".repeat(64);
  lines.forEach((line, seq) => {
    const { receipt } = line;
    check(receipt && only(line, ["seq", "prev", "digest", "receipt"]), `malformed line ${seq}`);
    check(line.seq === seq && line.prev === prev, `the chain breaks at ${seq}`);
    const digest = sha256(decode(prev, "hex"), canonical(receipt)).toString("hex");
    check(line.digest === digest, `wrong digest at ${seq}`);
    verifyReceipt(receipt, keys, (kept) => seq < kept.size && holds(kept));
    const position = receipt.position ?? line;
    check(position.seq === seq && position.prev === prev, `wrong signed position at ${seq}`);
    prev = digest;
  });
  const verdict = `log of ${lines.length} receipts`;
  if (checkpoint === undefined) return verdict;
  const tree = openCheckpoint(read(checkpoint), keys);
  check(holds(tree), "the log does not hold the checkpoint");
  return `${verdict}, which holds the checkpoint${tree.key.revoked ? " of a revoked key" : ""}`;
}

function verifyDisclosure(file, keys) {
  const { disclosure, receipt, salt, input, output, checkpoint, ...paths } = file;
  check(disclosure === "mizan.disclosure/0" && receipt?.position, "malformed disclosure");
  check(only(paths, ["inclusion", "inclusion_at_revocation"]), "it has an unknown field");
  const { log_id, seq } = receipt.position;
  const leads = (path, tree) => Array.isArray(path) && tree.log_id === log_id &&
    climb(leaf(receipt), seq, tree.size, path)?.toString("hex") === tree.root;
  verifyReceipt(receipt, keys, (kept) => leads(paths.inclusion_at_revocation, kept));
  const tree = openCheckpoint(checkpoint, keys);
  const { revoked } = tree.key;
  const isKept = revoked?.kept?.root === tree.root;
  check(!revoked || isKept, "the checkpoint's key is revoked");
  check(leads(paths.inclusion, tree), "the proof does not lead to the checkpoint");
  for (const [side, text] of Object.entries({ input, output })) {
    if (text === null) continue;
    check(text?.isWellFormed?.() && salt?.length === 64, `malformed ${side} or salt`);
    const hash = sha256(decode(salt.toLowerCase(), "hex"), side, text).toString("hex");
    check(receipt[side].hash === `sha256:${hash}`, `the ${side} does not match its hash`);
  }
  return `disclosure of receipt ${seq} of ${tree.size}`;
}

function main(path, keysPath, checkpoint) {
  check(keysPath, "usage: node verify.mjs FILE KEYS [CHECKPOINT]");
  const text = read(path), keys = loadKeys(keysPath, process.env.MIZAN_RECEIPT_SECRET);
  let whole;
  try { whole = JSON.parse(text); } catch { /* A log of several lines is not one JSON value. */ }
  if (!whole?.schema_version && !whole?.disclosure) return verifyLog(text, keys, checkpoint);
  check(checkpoint === undefined, "only a log can hold a checkpoint");
  if (!whole.schema_version) return verifyDisclosure(parse(text), keys);
  verifyReceipt(parse(text), keys);
  return "receipt";
}

try {
  console.log(`valid: ${main(...process.argv.slice(2))}`);
} catch (error) {
  // JSON.parse quotes the file in its errors, and the verdict must stay one plain line.
  console.log(`invalid: ${error.message.replace(/[\s\p{Cc}]+/gu, " ")}`);
  process.exitCode = 1;
}
