// The timeline, and the chosen step.

const WHOLE = [0, Math.max(1, data.cycles)];
const LEAST_CYCLES = 20;
const NEIGHBOURS = 12;
const LEAST_SHARE = 0.1;

/** The first round that holds a step, with a little of what is round it. */
function firstRound({ start }) {
  const [from, to] = data.first_rounds.findLast(([from]) => from <= start) ?? WHOLE;
  return [Math.max(0, from - (to - from) / 5), Math.min(WHOLE[1], to + (to - from) / 5)];
}

/** The whole program, unless a long loop would leave the step's first round too short to see. */
function viewOf(step) {
  const [from, to] = step ? firstRound(step) : WHOLE;
  return to - from < LEAST_SHARE * WHOLE[1] ? [from, to] : WHOLE;
}

let view = viewOf(data.steps[chosen.step]);

function zoom(wanted) {
  const [from, to] = wanted ?? WHOLE;
  const length = Math.min(WHOLE[1], Math.max(LEAST_CYCLES, to - from));
  const start = clamp((from + to - length) / 2, 0, WHOLE[1] - length);
  view = [start, start + length];
  redraw(drawTimeline);
}

const timesOf = ([start, end], unit = "cycles") =>
  `${number(Math.round(end - start))} ${unit}, from ${number(Math.round(start))}`;

/** The hover text of a slice, of a profile that has these steps. */
function describeSlice(slice, steps, unit) {
  const [, , kind, index, label, shares] = slice;
  const { name, runs } = steps[index];
  const times = timesOf(slice, unit);
  if (shares) {
    const parts = Object.entries({ ...shares, waiting: 1 - sum(Object.values(shares)) });
    const notable = parts.filter(([, part]) => part > 0.0005).map(([what, part]) => `${what} ${share(part)}`);
    return [label, times, `about: ${notable.join(", ")}`];
  }
  if (kind === "even" || kind === "odd") return [label, times];
  const rounds = runs > 1 ? `, the first of ${number(runs)} runs` : "";
  return [`Step ${index}: ${name}`, `${kind}: ${times}${rounds}`, ...(label ? [label] : [])];
}

function drawTimeline() {
  const step = data.steps[chosen.step];
  const links = $("#each-link").checked ? [] : data.lanes.filter(({ kind }) => kind === "link");
  const lanes = data.lanes.filter((lane) => !links.includes(lane));
  if (links.length) {
    lanes.push({ name: "mean link", kind: "link", slices: links.flatMap(({ slices }) => slices), weight: 1 / links.length });
  }
  const shown = Math.round(view[1] - view[0]);
  $("#view-note").textContent = shown < WHOLE[1] ? `Showing ${number(shown)} of ${number(data.cycles)} cycles.` : "";
  return drawLanes($("#lanes"), lanes, view, {
    describe: (slice) => describeSlice(slice, data.steps),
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
  const fact = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, nameOf(value)));
  $("#step-title").replaceChildren(`Step ${step.step}: `, nameOf(step.name));
  $("#step-facts").replaceChildren(...Object.entries(facts).filter(([, value]) => value).map(fact));
  $("#step-bound").textContent = step.bound;
  $("#step-plan").textContent = step.plan || "its op has no choice of plan";
  const other = data.differences.find(({ steps }) => steps.includes(step.step))?.words;
  for (const [id, textContent] of [["#step-other", other], ["#step-lacks", step.lacks]]) {
    Object.assign($(id), { textContent, hidden: !textContent });
  }
  const figure = $("#step-chip-figure");
  if (!figure.dataset.isChosen) figure.value = step.figure;
  const parts = [
    ["#step-tiles", step.by_tile, () => drawChip("step-chip", step.by_tile)],
    [".card:has(> #step-traffic)", step.traffic, () => drawTraffic($("#step-traffic"), step.traffic)],
    ["#step-tensors", step.tensors?.length || null, () => drawTensors(step.tensors)],
    ["#step-messages", step.messages, () => drawMessages(step)],
  ];
  for (const [selector, has] of parts) $(selector).hidden = has == null;
  for (const [, has, draw] of parts) if (has != null) await draw();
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
$("#zoom-first").onclick = () => zoom(firstRound(data.steps[chosen.step]));
$("#zoom-step").onclick = () => {
  const { start, end } = data.steps[chosen.step] ?? { start: 0, end: 0 };
  zoom([start - (end - start) / 2, end + (end - start) / 2]);
};
