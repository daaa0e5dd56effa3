// The data, the reader's choices, and what every panel is made of. The scripts run as one module.

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const range = (length, item = (i) => i) => Array.from({ length }, (_, i) => item(i));

/** Children that are strings become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function inflate(base64, skip = 0) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Response(bytes.subarray(skip)).body;
  return new Response(stream.pipeThrough(new DecompressionStream("deflate")));
}

const data = await inflate($("#data").textContent).json();
const STEPS = Math.max(1, data.steps.length); // A program with none holds its variables all the same.
const chosen = { tab: "overview", step: data.dearest_step, tile: data.fullest_tile };

/** One of the shared arrays, as `pack` in step.py wrote it: a width, and that many planes of bytes. */
async function unpack(index) {
  const packed = data.arrays[index];
  const width = atob(packed.slice(0, 4)).charCodeAt(0);
  const planes = new Uint8Array(await inflate(packed, 1).arrayBuffer());
  const length = planes.length / width;
  function at(i) {
    let value = 0;
    for (let plane = width - 1; plane >= 0; plane--) value = 256 * value + planes[plane * length + i];
    return value;
  }
  return { length, at };
}

async function array(index) {
  const { length, at } = await unpack(index);
  return range(length, at);
}

/** `{name: index}` to `{name: array}`. */
async function arrays(indices) {
  const load = async ([name, index]) => [name, await array(index)];
  return Object.fromEntries(await Promise.all(Object.entries(indices).map(load)));
}

const grouping = new Intl.NumberFormat("en-US");
const number = (value) => grouping.format(value);
const share = (value) => `${(100 * value).toFixed(1)}%`;

function bytes(count) {
  const units = ["B", "KB", "MB", "GB", "TB"];
  let unit = 0;
  for (count = Number(count); count >= 999.5 && unit < units.length - 1; unit++) count /= 1000;
  return `${number(Number(count.toPrecision(3)))} ${units[unit]}`;
}

/** Long names tend to differ at their ends. A letter keeps its accents, and an emoji its parts. */
const segmenter = new Intl.Segmenter();
function shortened(text, most) {
  if (text.length <= most) return text;
  const letters = Array.from(segmenter.segment(text), ({ segment }) => segment);
  if (letters.length <= most) return text;
  return [...letters.slice(0, (most - 1) / 2), "…", ...letters.slice(letters.length - (most >> 1))].join("");
}

/** A name for a cell or a heading: shortened if it is long, and with line breaks after its joints. */
function nameOf(text, most = 70) {
  const shown = shortened(text, most);
  const pieces = shown.split(/(?<=[\/._])/).flatMap((piece) => [piece, element("wbr", {})]);
  return element("bdi", shown === text ? {} : { title: text }, ...pieces);
}
