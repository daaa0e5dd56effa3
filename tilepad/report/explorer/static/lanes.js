// Lanes of slices over time. Each column of pixels stacks what happens in it by its share, so the
// picture is as true, and as quick to draw, for ten thousand steps as for ten.

const KINDS = ["idle", "compute", "exchange", "sync", "link", "receive", "send", "even", "odd",
  "later-compute", "later-exchange", "later-sync", "later-link"];
const LANE_ROWS = { names: 9, phases: data.ipus > 1 ? 16 : 26, link: 7, tile: 6 };
const ROW_PIXELS = 2;
const LETTER_PIXELS = 6.5;
const REACH = 2; // Pixels by which the pointer may miss a thin slice.

/** For each column, the share of each kind, and the slice that has most claim to the pointer. */
function sample({ slices, weight = 1 }, [from, to], count) {
  const columns = range(count, () => ({ shares: KINDS.map(() => 0), claim: 0 }));
  const scale = count / (to - from);
  for (const slice of slices) {
    const [left, right] = [(slice[0] - from) * scale, (slice[1] - from) * scale];
    const mix = slice[5]
      ? Object.entries(slice[5]).map(([kind, amount]) => [KINDS.indexOf(`later-${kind}`), amount])
      : [[KINDS.indexOf(slice[2]), 1]];
    for (let x = Math.max(0, Math.floor(left - REACH)); x < Math.min(count, right + REACH); x++) {
      const part = Math.max(0, Math.min(right, x + 1) - Math.max(left, x));
      const claim = slice[2] === "rounds" ? 1 : 2 + part;
      for (const [kind, amount] of mix) columns[x].shares[kind] += weight * part * amount;
      if (claim > columns[x].claim) Object.assign(columns[x], { claim, slice });
    }
  }
  return columns;
}

/** The kind at a height from 0 to 1 in a column's stack. */
function kindAt(shares, height) {
  return Math.max(0, shares.findIndex((part) => (height -= part) < 0));
}

/** A slice is [start, end, kind, step, label, shares]. `describe` gives the lines of its hover text. */
async function drawLanes(chart, lanes, view, { describe, onClick, onZoom, shapes, unit = "cycles" }) {
  const left = 14 + LETTER_PIXELS * largest(lanes.map((lane) => lane.name.length));
  const count = Math.max(1, Math.floor(chart.clientWidth - left - 10));
  const [from, to] = view;
  const cycles = (to - from) / count;
  const [z, text, sampled, ticks, labels] = [[], [], [], [], []];
  for (const lane of lanes) {
    const columns = sample(lane, view, count);
    const rows = lanes.length > 12 ? Math.min(8, LANE_ROWS[lane.kind]) : LANE_ROWS[lane.kind];
    const hover = columns.map(({ slice }) =>
      (slice ? describe(slice, lane).map((line) => plain(shortened(line, 90))).join("<br>") : "waiting, or idle"));
    const middle = z.length + (rows - 1) / 2;
    ticks.push(middle);
    for (let row = rows - 1; row >= 0; row--) { // The lowest row shows even the least activity.
      const height = lane.kind === "names" ? 1e-9 : row && (row + 0.5) / rows;
      z.push(columns.map(({ shares }) => kindAt(shares, height)));
      text.push(hover);
      sampled.push(columns);
    }
    for (const rowsOf of [z, text, sampled]) rowsOf.push(Array(count).fill(null));
    const leastLetters = { names: 7, phases: Infinity }[lane.kind]; // Only names may be cut short.
    for (const [start, end, , , label] of lane.slices) {
      const [a, b] = [Math.max(from, start), Math.min(to, end)];
      const room = Math.floor((b - a) / cycles / LETTER_PIXELS - 0.5);
      if (label && leastLetters && room >= Math.min(leastLetters, label.length + 1)) {
        labels.push({ x: (a + b) / 2, y: middle, text: plain(shortened(label, room)) });
      }
    }
  }
  const each = (key) => labels.map((label) => label[key]);
  await plot(chart, [
    painted(KINDS, { z, text, x0: from + cycles / 2, dx: cycles, hoverinfo: "text" }),
    { x: each("x"), y: each("y"), text: each("text"), mode: "text", hoverinfo: "skip", textfont: { color: colour("ink") } },
  ], {
    height: z.length * ROW_PIXELS + 44, margin: { l: left, r: 10, t: 6, b: 38 }, showlegend: false, shapes,
    xaxis: { title: unit, range: [from, to], showgrid: false, ticks: "outside", tickformat: ",d" },
    yaxis: {
      range: [z.length - 0.5, -0.5], fixedrange: true, showgrid: false,
      tickvals: ticks, ticktext: lanes.map((lane) => `${plain(lane.name)} `),
    },
  }, {
    click({ points: [{ pointIndex: [row, x] }] }) {
      if (sampled[row][x]?.slice) onClick?.(sampled[row][x].slice);
    },
    relayout(change) {
      if ("xaxis.range[0]" in change) onZoom([change["xaxis.range[0]"], change["xaxis.range[1]"]]);
    },
    doubleclick: () => onZoom(null),
  });
}
