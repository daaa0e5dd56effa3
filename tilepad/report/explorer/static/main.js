// Choosing a tab, a step or a tile. Only the panel that is open is drawn.

const PANELS = {
  overview() {},
  async timeline() {
    await drawTimeline();
    await drawStep();
  },
  async tiles() {
    await drawChip("whole-chip", data.by_tile);
    await drawTraffic($("#whole-traffic"), data.traffic);
    const cycles = await arrays(data.by_tile);
    const series = ["compute", "exchange", "sync"]
      .map((name) => ({ name, values: cycles[`${name}_cycles`], hue: name }));
    await drawStack($("#tile-phases"), "tile", series, "cycles");
  },
  memory: drawMemory,
  steps: () => listings["step-table"].show(data.steps),
  scopes: () => listings["scope-table"].show(data.scopes),
  tensors: () => listings["tensor-table"].show(data.variables),
  async compare() {
    listings.differences.show(data.differences);
    await drawCompared();
  },
};

const waiting = new Set();
let drawing = Promise.resolve();

/** Drawings take turns, and one that is asked for twice while it waits is done once. */
function redraw(draw = drawPanel) {
  if (waiting.has(draw)) return;
  waiting.add(draw);
  $("main").ariaBusy = true;
  drawing = drawing
    .then(() => waiting.delete(draw) && draw())
    .catch(reportError)
    .then(() => ($("main").ariaBusy = waiting.size > 0));
}

function drawPanel() {
  return PANELS[chosen.tab]();
}

let isTilePicked = false;

function choose(choices) {
  const isNewTab = choices.tab && choices.tab !== chosen.tab;
  Object.assign(chosen, choices);
  chosen.step = clamp(Math.round(chosen.step), 0, Math.max(0, data.steps.length - 1));
  // In the timeline, a step comes with the tile that bounds it, until the reader picks another.
  const isTimeline = chosen.tab === "timeline";
  if ("tile" in choices) isTilePicked = true;
  else if ("step" in choices && isTimeline) isTilePicked = false;
  if (isTimeline && !isTilePicked) chosen.tile = data.steps[chosen.step]?.tile ?? chosen.tile;
  chosen.tile = clamp(Math.round(chosen.tile), 0, data.tiles - 1);
  for (const input of $$("[data-chooses]")) input.value = chosen[input.dataset.chooses];
  for (const tab of $$("[role=tab]")) {
    const isOpen = tab.dataset.tab === chosen.tab;
    Object.assign(tab, { ariaSelected: isOpen, tabIndex: isOpen ? 0 : -1 });
    $(`#${tab.dataset.tab}`).hidden = !isOpen;
    if (isOpen && isNewTab) tab.focus(); // What had the focus may now be hidden.
  }
  if (isNewTab) scrollTo(0, 0);
  const step = "step" in choices && data.steps[chosen.step];
  if (step && (step.end < view[0] || step.start > view[1])) view = viewOf(step);
  redraw();
  if (step && isNewTab) redraw(() => $("#step").scrollIntoView({ block: "nearest" }));
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  redraw();
}

for (const button of $$("[data-tab]")) button.onclick = () => choose({ tab: button.dataset.tab });
$("#fullest-tile").onclick = () => choose({ tab: "memory", tile: data.fullest_tile, step: data.fullest_step });
for (const name of $$("[data-name]")) name.replaceChildren(nameOf(name.textContent));
for (const button of $$("[data-step]")) {
  button.onclick = () => choose({ tab: "timeline", step: Number(button.dataset.step) });
}
for (const button of $$("[data-move]")) {
  button.onclick = () => choose({ step: chosen.step + Number(button.dataset.move) });
}
for (const input of $$("[data-chooses]")) {
  input.oninput = () => input.value && choose({ [input.dataset.chooses]: Number(input.value) });
}
for (const control of $$("select, [type=checkbox]")) {
  control.onchange = () => {
    control.dataset.isChosen = true;
    redraw();
  };
}
$("[role=tablist]").onkeydown = ({ key, target }) => {
  const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling };
  next[key]?.click();
};
let width = innerWidth;
addEventListener("resize", () => {
  if (width !== innerWidth) redraw();
  width = innerWidth;
});

// In a frame, this follows the notebook's theme.
const dark = matchMedia("(prefers-color-scheme: dark)");
dark.onchange = () => setTheme(dark.matches);
$("#theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(dark.matches);
choose({});
