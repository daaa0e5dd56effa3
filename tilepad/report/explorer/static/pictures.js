// The chosen step's tensors, coloured by tile.

const MOST_TENSORS = 12;
const pictureHeight = (rows) => (rows ? (rows.length > 1 ? 220 : 60) : 0);

let pictured = null;

async function drawTensors(tensors) {
  const pictures = tensors.slice(0, MOST_TENSORS).flatMap(([name, role, place]) => {
    const { type, pictures } = data.placements[place];
    return pictures.map((picture, i) => ({ ...picture, name, about: i ? "as it is stored" : `${role}, ${type}` }));
  });
  const figures = pictures.map(({ name, about, words, rows, column_label = "" }) => element("figure", {},
    element("figcaption", {}, element("b", {}, nameOf(name)), element("p", { className: "faint" }, about)),
    element("div", { className: "picture", style: `height: ${pictureHeight(rows)}px` }),
    element("p", { className: "faint across" }, column_label),
    element("p", { className: "faint" }, words)));
  const more = tensors.length - MOST_TENSORS;
  if (pictured !== tensors) { // Otherwise only the tile has changed, and each picture keeps its zoom.
    $$(".picture").forEach((chart) => Plotly.purge(chart));
    $(".pictures").replaceChildren(...figures, more > 0 ? `and ${number(more)} more` : "");
    pictured = tensors;
  }
  for (const [i, chart] of $$(".picture").entries()) {
    if (pictures[i].cells) await drawPicture(chart, pictures[i]);
  }
}

const lineShape = (name, segments, hue, width, opacity = 1) => ({
  name, type: "path", path: segments.join(""), line: { color: colour(hue), width }, opacity, visible: segments.length > 0,
});

/** Gaps between rows and columns whose indices are not neighbours. Those of even sampling are faint. */
function skips(rows, columns) {
  function before(indices, line) {
    const steps = indices.slice(1).map((index, i) => index - indices[i]);
    const usual = steps.toSorted((a, b) => a - b)[steps.length >> 1];
    return steps.flatMap((step, i) => (step > 1 ? { segment: line(i + 0.5), isLong: step > 2 * usual } : []));
  }
  const gaps = [
    ...before(rows, (y) => `M-0.5,${y}H${columns.length - 0.5}`),
    ...before(columns, (x) => `M${x},-0.5V${rows.length - 0.5}`),
  ];
  const those = (wanted) => gaps.filter(({ isLong }) => isLong === wanted).map(({ segment }) => segment);
  return [lineShape("samples", those(false), "card", 1, 0.35), lineShape("skips", those(true), "card", 3)];
}

/** The border of the chosen tile's cells, which shows even where marks cover them all. */
function border(tiles, width) {
  const isOwn = (x, y) => x >= 0 && x < width && tiles[y * width + x] === chosen.tile + 1;
  const segments = tiles.flatMap((_, at) => {
    const [x, y] = [at % width, Math.floor(at / width)];
    if (!isOwn(x, y)) return [];
    return [-1, 1].flatMap((side) => [
      isOwn(x + side, y) ? [] : `M${x + side / 2},${y - 0.5}V${y + 0.5}`,
      isOwn(x, y + side) ? [] : `M${x - 0.5},${y + side / 2}H${x + 0.5}`,
    ].flat());
  });
  return lineShape("chosen tile", segments, "ink", 1.5);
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
    height: pictureHeight(rows), margin: { l: 52, r: 18, t: 6, b: 22 }, uirevision: "picture",
    shapes: [...skips(rows, columns), border(tiles, columns.length)],
    xaxis: axis("", columns),
    yaxis: { ...axis(row_label, rows), autorange: "reversed", visible: rows.length > 1 },
  }, {
    click({ points: [{ x, y }] }) {
      if (tiles[y * columns.length + x]) choose({ tile: tiles[y * columns.length + x] - 1 });
    },
  });
}
