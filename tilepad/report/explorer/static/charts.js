// The kinds of chart that the panels share.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Plotly reads tags and entities in labels, so every name goes through this, and never in a template. */
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const DOUBLE_CLICK_MILLISECONDS = 350;
let doubleClickedAt = 0;

/** A double-click undoes a zoom, so a click counts only once it is plain that it is not half of one. */
function withSingleClicks({ click, doubleclick, ...others }) {
  return {
    ...others,
    click: (found) => click && redraw(async () => {
      await new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MILLISECONDS));
      if (found.event.timeStamp > doubleClickedAt) click(found);
    }),
    doubleclick() {
      doubleClickedAt = performance.now();
      doubleclick?.();
    },
  };
}

/** `events` are plotly's, each with its handler. With a `uirevision`, a zoom outlasts a choice. */
async function plot(chart, traces, { xaxis, yaxis, ...layout }, events = {}) {
  if (!window.Plotly) { // The overview and the tables do without it.
    document.head.append(element("script", {}, await inflate($("#plotly").textContent).text()));
  }
  const axis = ({ title, ...rest } = {}) => ({
    gridcolor: colour("line"), zeroline: false, title: { text: title, standoff: 6 }, ...rest,
  });
  chart.style.height = `${layout.height}px`;
  await Plotly.react(chart, traces, {
    width: chart.clientWidth,
    margin: { l: 60, r: 10, t: 6, b: 38 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    font: { family: getComputedStyle(chart).fontFamily, size: 11, color: colour("faint") },
    hoverlabel: {
      bgcolor: colour("card"), bordercolor: colour("faint"), align: "left", namelength: -1,
      font: { color: colour("ink"), size: 12 },
    },
    xaxis: axis(xaxis),
    yaxis: axis(yaxis),
    ...layout,
  }, { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: "reset" });
  for (const [name, handler] of Object.entries(withSingleClicks(events))) {
    chart.removeAllListeners(`plotly_${name}`);
    chart.on(`plotly_${name}`, handler);
  }
}

const outline = (x0, x1, y0, y1, more) => ({
  type: "rect", x0, x1, y0, y1, line: { color: colour("ink"), width: 2 }, ...more,
});

/** An axis that counts things, and so has no ticks between them. */
const counting = (title, count) => ({ title, showgrid: false, tickformat: ",d", dtick: count < 12 ? 1 : undefined });

/** A heat map whose cells are places in a list of the stylesheet's colours. */
const painted = (colours, trace) => ({
  type: "heatmap", showscale: false, hoverongaps: false, zmin: 0, zmax: colours.length - 1,
  colorscale: colours.map((name, i) => [i / (colours.length - 1), colour(name)]),
  ...trace,
});

/** A heat map of amounts, in one hue, where 0 stands apart. */
function heat(values, trace) {
  const zmax = largest(values);
  return {
    type: "heatmap", hoverongaps: false, zmin: 0, zmax: zmax || 1, showscale: zmax > 0,
    colorscale: [[0, colour("idle")], ...range(4, (i) => [i / 3 || 1e-12, colour(`heat-${i}`)])],
    colorbar: { thickness: 10, outlinewidth: 0, tickformat: "~s", dtick: zmax < 10 ? 1 : undefined },
    ...trace,
  };
}

/** The tiles of each IPU in rows, and the IPUs in a grid. */
async function drawChip(id, indices) {
  const figure = $(`#${id}-figure`).selectedOptions[0];
  const values = await array(indices[figure.value]);
  const perIpu = data.tiles_per_ipu;
  const width = 2 ** Math.ceil(Math.log2(perIpu) / 2);
  const [height, across] = [Math.ceil(perIpu / width), Math.ceil(Math.sqrt(data.ipus))];
  const gap = Math.ceil(width / 32);
  const place = (tile) => {
    const [ipu, own] = [Math.floor(tile / perIpu), tile % perIpu];
    return [
      (ipu % across) * (width + gap) + (own % width),
      Math.floor(ipu / across) * (height + gap) + Math.floor(own / width),
    ];
  };
  const tiles = range(Math.ceil(data.ipus / across) * (height + gap) - gap, () =>
    Array(across * (width + gap) - gap).fill(null));
  values.forEach((_, tile) => {
    const [x, y] = place(tile);
    tiles[y][x] = tile;
  });
  const cells = (item) => tiles.map((row) => row.map((tile) => (tile === null ? null : item(tile))));
  const grout = values.length < 3000 ? 1 : 0;
  const [x, y] = place(chosen.tile);
  $(`#${id}-note`).textContent = `has ${number(values[chosen.tile])}; most ` +
    `${number(largest(values))}, mean ${number(Math.round(sum(values) / values.length))}`;
  await plot($(`#${id}`), [heat(values, {
    z: cells((tile) => values[tile]), xgap: grout, ygap: grout,
    text: cells((tile) => `tile ${tile}, on IPU ${Math.floor(tile / perIpu)}`),
    hovertemplate: `%{text}<br>${figure.text}: %{z:,}<extra></extra>`,
  })], {
    height: 230, margin: { l: 2, r: 2, t: 2, b: 2 }, uirevision: id,
    xaxis: { visible: false }, yaxis: { visible: false, autorange: "reversed" },
    shapes: [outline(x - 0.5, x + 0.5, y - 0.5, y + 0.5, { line: { color: colour("exchange"), width: 3 } })],
  }, { click: ({ points: [{ x, y }] }) => choose({ tile: tiles[y][x] }) });
}

/** Bytes by sender and receiver, which are even bands of tiles if there are many. */
async function drawTraffic(chart, index) {
  const values = await array(index);
  const bands = Math.sqrt(values.length);
  const first = (band) => Math.ceil((band * data.tiles) / bands);
  const name = (band) => (first(band + 1) - first(band) > 1
    ? `tiles ${first(band)} to ${first(band + 1) - 1}` : `tile ${first(band)}`);
  const cells = (item) => range(bands, (from) => range(bands, (to) => item(from, to)));
  const step = data.tiles / bands;
  const note = { text: "Nothing passes between tiles", xref: "paper", yref: "paper", showarrow: false };
  await plot(chart, [heat(values, {
    z: cells((from, to) => values[from * bands + to]),
    text: cells((from, to) => `from ${name(from)} to ${name(to)}`),
    x0: (step - 1) / 2, dx: step, y0: (step - 1) / 2, dy: step,
    hovertemplate: "%{text}<br>%{z:,} bytes<extra></extra>",
  })], {
    height: 270, margin: { l: 68, r: 10, t: 6, b: 38 }, annotations: largest(values) ? [] : [note],
    uirevision: chart.id,
    xaxis: counting("receiver", data.tiles),
    yaxis: { ...counting("sender", data.tiles), autorange: "reversed", ticklabeloverflow: "allow" },
  });
}

/** Series stacked over tiles or steps, as `over` says. A click chooses one. */
async function drawStack(chart, over, series, unit, { capacity, headroom, lines = [] } = {}) {
  const count = over === "tile" ? data.tiles : STEPS;
  const hovertemplate = `%{y:,} ${unit}`;
  const traces = series.map(({ name, values, hue }) => ({
    name: plain(shortened(name, 28)), y: values, hovertemplate,
    ...(count <= 64
      ? { type: "bar", marker: { color: colour(hue), line: { width: 0 } } }
      : { stackgroup: "all", fillcolor: colour(hue), line: { width: 0, shape: "hvh", color: colour(hue) } }),
  }));
  for (const { name, values } of lines) {
    const line = { color: colour("faint"), width: 1, shape: "hvh" };
    traces.push({ name, y: values, hovertemplate, line, mode: count > 1 ? "lines" : "markers" });
  }
  const totals = range(count, (i) => sum(series.map(({ values }) => values[i])));
  const overflowing = range(count).filter((i) => totals[i] > capacity);
  if (overflowing.length) { // Among a thousand, one is thinner than a pixel.
    traces.push({
      name: "overflows", x: overflowing, y: overflowing.map((i) => totals[i]), mode: "markers",
      hovertemplate: `${over} %{x:,}`, marker: { color: colour("bad"), size: 9, symbol: "diamond" }, cliponaxis: false,
    });
  }
  // A capacity far above what is used would flatten the chart, so that is told and not drawn.
  const tallest = largest([...totals, ...lines.map(({ values }) => largest(values))]);
  const isNear = capacity < headroom * tallest;
  const upright = { type: "line", x0: chosen[over], x1: chosen[over], yref: "paper", y0: 0, y1: 1 };
  const level = { type: "line", xref: "paper", x0: 0, x1: 1, y0: capacity, y1: capacity };
  await plot(chart, traces, {
    height: 250, barmode: "stack", bargap: 0.1, hovermode: "x unified", showlegend: true,
    margin: { l: 60, r: 230, t: 20, b: 38 }, legend: { traceorder: "reversed", itemclick: false, itemdoubleclick: false },
    uirevision: over,
    xaxis: { ...counting(over, count), range: [-0.5, count - 0.5] },
    yaxis: { title: unit, tickformat: "~s", fixedrange: true, range: [0, 1.04 * Math.max(10, tallest, isNear ? capacity : 0)] },
    shapes: [
      { ...upright, line: { color: colour("ink"), width: 1.5, dash: "dot" } },
      { ...level, line: { color: colour("bad"), width: 1.5, dash: "dash" }, visible: isNear },
    ],
    annotations: capacity ? [{
      text: `capacity: ${bytes(capacity)}${isNear ? "" : ", far above"}`, font: { color: colour(isNear ? "bad" : "faint") },
      xref: "paper", x: 1, yref: isNear ? "y" : "paper", y: isNear ? capacity : 1, yanchor: "bottom", showarrow: false,
      bgcolor: colour("card"),
    }] : [],
  }, { click: ({ points }) => choose({ [over]: (points.find(({ data }) => data.x) ?? points[0]).x }) });
}
