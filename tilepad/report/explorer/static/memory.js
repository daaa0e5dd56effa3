// Memory: by tile, over the program, and by variable.

const NAMED_VARIABLES = 5;
let held = { tile: null };

/** What the chosen tile holds, each with its bytes at any step, as `Details.live` has them. */
async function occupants() {
  const { tile } = chosen;
  if (!data.held) return [];
  if (held.tile === tile) return held.all;
  const { overheads, buffers, parts } = data.held;
  const indices = new Set([...Object.values(overheads), ...buffers, ...parts, ...data.variables.map((v) => v.by_tile)]);
  const here = new Map(await Promise.all([...indices].map(async (i) => [i, (await unpack(i)).at(tile)])));
  const always = (name) => ({ name, category: name, first_step: 0, last_step: STEPS - 1, steps: STEPS });
  const part = (step) => here.get(parts[step]) ?? 0; // The kernel of a fused step in which it is fullest.
  const variables = data.variables.map((v) => ({
    ...v,
    here: here.get(v.by_tile),
    from: v.first_step + (v.first_part > part(v.first_step)),
    to: v.last_step - (v.last_part < part(v.last_step)),
  }));
  const all = [
    ...variables,
    ...Object.entries(overheads).map(([name, i]) => ({ ...always(name), here: here.get(i), from: 0, to: STEPS - 1 })),
    ...buffers.map((i, step) =>
      ({ ...always("buffers"), here: here.get(i), first_step: step, last_step: step, steps: 1, from: step, to: step })),
  ];
  held = { tile, all: all.filter(({ here, from, to }) => here && from <= to) };
  return held.all;
}

/** The bytes of these occupants at each step. */
function overSteps(members) {
  const changes = Array(STEPS + 1).fill(0);
  for (const { from, to, here } of members) {
    changes[from] += here;
    changes[to + 1] -= here;
  }
  let total = 0;
  return changes.slice(0, -1).map((change) => (total += change));
}

async function drawMemory() {
  const { capacity } = data;
  const categories = Object.entries(await arrays(data.memory))
    .map(([name, values], i) => ({ name, values, hue: `series-${i}` }));
  const total = { name: "in all", values: await array(data.by_tile.peak_bytes) }; // So one full tile shows.
  await drawStack($("#tile-memory"), "tile", categories, "bytes", { capacity, headroom: 5, lines: [total] });

  const all = await occupants();
  const live = all.filter(({ from, to }) => from <= chosen.step && chosen.step <= to);
  const hasAll = $("#always-live").checked;
  const shown = all.filter(({ steps }) => hasAll || steps < STEPS);
  const isLive = new Set(live);
  const named = shown.filter((each) => "by_tile" in each)
    .sort((a, b) => isLive.has(b) - isLive.has(a) || b.here - a.here).slice(0, NAMED_VARIABLES);
  const others = shown.filter((each) => !named.includes(each));
  const passing = others.filter(({ steps }) => steps < STEPS);
  const groups = [
    ["others, always live", others.filter(({ steps }) => steps === STEPS), "series-7"],
    ...named.map((variable, i) => [variable.name, [variable], `series-${[0, 1, 2, 3, 5][i]}`]),
    ["other variables", passing.filter(({ category }) => category !== "buffers"), "series-6"],
    ["buffers", passing.filter(({ category }) => category === "buffers"), "series-4"],
  ];
  const series = groups.filter(([, members]) => members.length)
    .map(([name, members, hue]) => ({ name, values: overSteps(members), hue }));
  const fullest = data.steps.length ? data.steps.map((step) => step.peak) : [data.peak];
  const lines = [{ name: "each step's fullest tile", values: fullest }];
  await drawStack($("#liveness"), "step", series, "bytes", hasAll ? { capacity, headroom: 1.5, lines } : {});

  const step = data.steps[chosen.step];
  $("#memory-note").textContent = data.held
    ? `Tile ${chosen.tile} holds ${number(sum(live.map(({ here }) => here)))} bytes of ${number(capacity)}` +
      (step ? ` in step ${step.step}, ${shortened(step.name, 60)}.` : ".")
    : $("#no-details").textContent;
  listings.live.show(live.map((each) => ({ ...each, share: each.here / capacity })));
}

$("#fullest").onclick = () => choose({ tile: data.fullest_tile, step: data.fullest_step });
