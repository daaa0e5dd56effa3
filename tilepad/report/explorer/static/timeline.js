// The timeline, and the chosen step.

const WHOLE = [0, Math.max(1, data.cycles)];
const LEAST_CYCLES = 20;
const NEIGHBOURS = 12;
const MOST_TENSORS = 12;
let view = WHOLE;

function zoom(wanted) {
  const [from, to] = wanted ?? WHOLE;
  const length = Math.min(WHOLE[1], Math.max(LEAST_CYCLES, to - from));
  const start = clamp((from + to - length) / 2, 0, WHOLE[1] - length);
  view = [start, start + length];
  redraw(drawTimeline);
}

const timesOf = ([start, end]) => `${number(end - start)} cycles, from ${number(start)}`;

function drawTimeline() {
  const step = data.steps[chosen.step];
  const links = $("#each-link").checked ? [] : data.lanes.filter(({ kind }) => kind === "link");
  const lanes = data.lanes.filter((lane) => !links.includes(lane));
  if (links.length) {
    lanes.push({ name: "mean link", kind: "link", slices: links.flatMap(({ slices }) => slices), weight: 1 / links.length });
  }
  return drawLanes($("#lanes"), lanes, view, {
    describe(slice) {
      const [, , kind, index, label] = slice;
      const { name, runs } = data.steps[index];
      if (kind === "even" || kind === "odd" || kind === "rounds") return [label, timesOf(slice)];
      const rounds = runs > 1 ? `, the first of ${number(runs)} runs` : "";
      return [`Step ${index}: ${name}`, `${kind}: ${timesOf(slice)}${rounds}`, ...(label ? [label] : [])];
    },
    onClick: (slice) => choose({ step: slice[3] }),
    onZoom: zoom,
    shapes: step ? [outline(step.start, step.end, 0, 1, { yref: "paper" })] : [],
  });
}

async function drawStep() {
  const step = data.steps[chosen.step];
  if (!step) return;
  const facts = {
    "op": step.op, "scope": step.scope, "runs": step.runs > 1 && number(step.runs),
    [step.runs > 1 ? "cycles in all" : "cycles"]: number(step.cycles), "share": share(step.share),
    "sync": number(step.sync), "exchange": number(step.exchange), "compute": number(step.compute),
    "received": bytes(step.received), "fullest tile": bytes(step.peak),
  };
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  $("#step-title").textContent = `Step ${step.step}: ${step.name}`;
  $("#step-facts").replaceChildren(...Object.entries(facts).filter(([, value]) => value).map(fact));
  $("#step-bound").textContent = step.bound;
  $("#step-plan").textContent = step.plan || "its op has no choice of plan";
  const other = data.differences.find(({ steps }) => steps.includes(step.step))?.words;
  for (const [id, textContent] of [["#step-other", other], ["#step-lacks", step.lacks]]) {
    Object.assign($(id), { textContent, hidden: !textContent });
  }
  const figure = $("#step-chip-figure");
  if (!figure.dataset.isChosen) figure.value = step.compute >= Number(step.exchange) ? "compute_cycles" : "port_cycles";
  const parts = [
    ["#step-tiles", step.by_tile, () => drawChip("step-chip", step.by_tile)],
    [".card:has(> #step-traffic)", step.traffic, () => drawTraffic($("#step-traffic"), step.traffic)],
    ["#step-tensors", step.tensors?.length || null, () => drawTensors(step.tensors)],
    ["#step-messages", step.messages, () => drawMessages(step)],
  ];
  for (const [selector, has] of parts) $(selector).hidden = has == null;
  for (const [, has, draw] of parts) if (has != null) await draw();
}

const pictureHeight = (rows) => (rows ? (rows.length > 1 ? 220 : 60) : 0);

async function drawTensors(tensors) {
  const pictures = tensors.slice(0, MOST_TENSORS).flatMap(([name, role, place]) => {
    const { type, pictures } = data.placements[place];
    return pictures.map((picture, i) => ({ ...picture, name, about: i ? "as it is stored" : `${role}, ${type}` }));
  });
  const figures = pictures.map(({ name, about, words, rows, column_label = "" }) => element("figure", {},
    element("figcaption", {}, element("b", {}, name), element("p", { className: "faint" }, about)),
    element("div", { className: "picture", style: `height: ${pictureHeight(rows)}px` }),
    element("p", { className: "faint across" }, column_label),
    element("p", { className: "faint" }, words)));
  const more = tensors.length - MOST_TENSORS;
  $$(".picture").forEach((chart) => Plotly.purge(chart));
  $(".pictures").replaceChildren(...figures, more > 0 ? `and ${number(more)} more` : "");
  for (const [i, picture] of pictures.entries()) {
    if (picture.cells) await drawPicture($(".picture", figures[i]), picture);
  }
}

/** A plane of a tensor. Rows and columns of a large one are left out, so its axes may skip. */
async function drawPicture(chart, { rows, columns, row_label, cells }) {
  const { tiles, marks } = await arrays(cells);
  const colours = ["idle", "ink", "other-halo", ...data.marks.map((_, bit) => `mark-${bit}`), ...range(5, (i) => `tile-${i}`)];
  const each = (item) => rows.map((_, y) => columns.map((_, x) => {
    const at = y * columns.length + x;
    return item(tiles[at] - 1, data.marks.filter((_, bit) => marks[at] >> bit & 1), `[${rows[y]}, ${columns[x]}]`);
  }));
  // Tiles take the shades in the order in which they appear, so that neighbours seldom match.
  const order = new Map([...new Set(tiles)].map((tile, i) => [tile - 1, i]));
  function hue(tile, [mark]) {
    if (mark === "halo" && order.get(tile) % 5 % 2) return "other-halo"; // Tiles show through a wide one.
    if (mark) return `mark-${data.marks.indexOf(mark)}`;
    if (tile < 0) return "idle";
    return tile === chosen.tile ? "ink" : `tile-${order.get(tile) % 5}`;
  }
  function axis(title, indices) {
    const tickvals = [...new Set(range(4, (i) => Math.round((i * (indices.length - 1)) / 3)))];
    return { title: plain(title), tickvals, ticktext: tickvals.map((i) => indices[i]), showgrid: false, ticklabeloverflow: "allow" };
  }
  await plot(chart, [painted(colours, {
    z: each((tile, marked) => colours.indexOf(hue(tile, marked))),
    text: each((tile, marked, place) => [place, tile < 0 ? "on no tile" : `on tile ${tile}`, ...marked].join(" ")),
    hoverinfo: "text",
  })], {
    height: pictureHeight(rows), margin: { l: 52, r: 18, t: 6, b: 22 },
    xaxis: axis("", columns),
    yaxis: { ...axis(row_label, rows), autorange: "reversed", visible: rows.length > 1 },
  }, {
    click({ points: [{ x, y }] }) {
      if (tiles[y * columns.length + x]) choose({ tile: tiles[y * columns.length + x] - 1 });
    },
  });
}

async function drawMessages(step, within = null) {
  const uses = await arrays(step.messages.uses);
  const computes = await array(step.by_tile.compute_cycles);
  const ends = new Map(); // The tiles at each end of each message.
  uses.tile.forEach((tile, i) => {
    const end = 2 * uses.message[i] + uses.is_sent[i];
    (ends.get(end) ?? ends.set(end, []).get(end)).push(tile);
  });
  const count = Math.min(NEIGHBOURS, data.tiles);
  const first = clamp(chosen.tile - NEIGHBOURS / 2, 0, data.tiles - count);
  const lanes = range(count).flatMap((n) =>
    [`tile ${first + n}`, "sends"].map((name) => ({ name, kind: "tile", slices: [] })));
  const timesOn = (tile) => step.messages.times[Math.floor(tile / data.tiles_per_ipu)];
  uses.tile.forEach((tile, i) => {
    const [sent, lane] = [uses.is_sent[i], lanes[2 * (tile - first) + uses.is_sent[i]]];
    if (!lane) return;
    const [synced] = timesOn(tile);
    const others = ends.get(2 * uses.message[i] + 1 - sent);
    const whom = others ? ` ${sent ? "to" : "from"} tile ${others.slice(0, 30).join(", ")}` : "";
    lane.slices.push([synced + uses.start_cycle[i], synced + uses.end_cycle[i], sent ? "send" : "receive",
      step.step, `${sent ? "sends" : "receives"} ${number(uses.size_bytes[i])} bytes${whom}`]);
  });
  for (const n of range(count).filter((n) => computes[first + n])) {
    const [, start] = timesOn(first + n);
    lanes[2 * n].slices.push([start, start + computes[first + n], "compute", step.step, "computes"]);
  }
  await drawLanes($("#tile-lanes"), lanes, within ?? [step.start, Math.max(step.end, step.start + 1)], {
    describe: (slice) => [slice[4], timesOf(slice)],
    onZoom: (wanted) => redraw(() => drawMessages(step, wanted)),
  });
}

for (const button of $$("[data-zoom], [data-pan]")) {
  const { zoom: factor = 1, pan = 0 } = button.dataset;
  button.onclick = () => {
    const length = view[1] - view[0];
    const middle = view[0] + length / 2 + pan * length;
    zoom([middle - (factor * length) / 2, middle + (factor * length) / 2]);
  };
}
$("#zoom-all").onclick = () => zoom(null);
$("#zoom-first").onclick = () => { // A long loop's further rounds dwarf all that comes before them.
  const [longest] = data.lanes.flatMap(({ slices }) => slices.filter(([, , kind]) => kind === "rounds"))
    .sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
  zoom(longest && [0, 1.1 * longest[0]]);
};
$("#zoom-step").onclick = () => {
  const { start, end } = data.steps[chosen.step] ?? { start: 0, end: 0 };
  zoom([start - (end - start) / 2, end + (end - start) / 2]);
};
