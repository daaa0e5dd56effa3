// Two profiles: their timelines on one axis, and their steps' differences.

const LONGEST_LABEL = 18;
let comparedView = null;

async function drawCompared() {
  const { labels, scales, unit, cycles, ...other } = data.compared;
  const lanes = [data, other].flatMap(({ lanes, steps }, side) =>
    lanes.filter(({ name, kind }) => kind === "phases" || name === "step").map(({ name, kind, slices }) => ({
      name: `${shortened(labels[side], LONGEST_LABEL)}: ${name}`, kind, steps,
      slices: slices.map(([start, end, ...rest]) => [start * scales[side], end * scales[side], ...rest]),
    })));
  const whole = [0, Math.max(1, ...cycles.map((count, side) => count * scales[side]))];
  await drawLanes($("#compared-lanes"), lanes, comparedView ?? whole, {
    unit,
    describe: (slice, { steps }) => describeSlice(slice, steps, unit),
    onZoom(wanted) {
      comparedView = wanted;
      redraw(drawCompared);
    },
  });
}
