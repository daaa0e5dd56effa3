// Tables to sort, filter and page. The template gives their columns.

const PAGE_ROWS = 20;

/** `parts` are pairs of a colour and a share of the width. */
function bar(parts, className = "bar") {
  const piece = ([colour, width]) =>
    element("i", { style: `--colour: var(--${colour}); width: ${100 * width}%` });
  return element("div", { className }, ...parts.map(piece));
}

const CELLS = {
  text: (value) => nameOf(value),
  words: (value) => value,
  number: (value) => (value === null ? "" : number(value)),
  share,
  bytes: (value) => element("span", { title: `${number(value)} bytes` }, bytes(value)),
  signed: (value) => (value > 0 ? "+" : "") + number(value),
  name(value, { step }) {
    if (step == null) return nameOf(value);
    const onclick = () => choose({ tab: "timeline", step });
    return element("button", { className: "plain", onclick }, nameOf(value));
  },
  phases(value, row, key, most) {
    const cycles = (phase) => row[key.replace("cycles", phase)];
    return bar(["sync", "exchange", "compute"].map((phase) => [phase, cycles(phase) / most]));
  },
  life(value, row) {
    const parts = [["idle", row.first_step / STEPS], ["compute", Math.max(0.02, value / STEPS)]];
    return Object.assign(bar(parts, "bar track"), { title: `steps ${row.first_step} to ${row.last_step}` });
  },
  change(value, row, key, most) {
    const half = value / most / 2;
    const parts = row.difference < 0 ? [["idle", 0.5 - half], ["link", half]] : [["idle", 0.5], ["series-2", half]];
    return bar(parts, "bar track");
  },
};

class Listing {
  constructor(card) {
    this.card = card;
    this.headers = $$("th", card);
    this.sortBy(this.headers.findLast((th) => th.dataset.key === card.dataset.sort));
    for (const th of this.headers) $("button", th).onclick = () => this.sortBy(th).draw();
    $("input", card).oninput = () => this.draw();
    for (const button of $$("[data-turn]", card)) {
      button.onclick = () => this.draw(this.page + Number(button.dataset.turn));
    }
  }

  show(rows) {
    const page = rows === this.rows ? this.page : 0;
    this.rows = rows;
    this.draw(page);
  }

  sortBy(header) {
    const isText = header.matches(".text, .words, .name");
    const ascends = header.ariaSort ? header.ariaSort === "descending" : isText;
    for (const th of this.headers) th.ariaSort = null;
    header.ariaSort = ascends ? "ascending" : "descending";
    const { key } = header.dataset;
    const compare = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    this.order = (a, b) => (ascends ? 1 : -1) * compare(a[key], b[key]);
    return this;
  }

  draw(page = 0) {
    this.page = page;
    const keysOf = (selector) => this.headers.filter((th) => th.matches(selector)).map((th) => th.dataset.key);
    const [wanted, texts] = [$("input", this.card).value.toLowerCase(), keysOf(".text, .words, .name")];
    const rows = this.rows.filter((row) => texts.some((key) => row[key].toLowerCase().includes(wanted)));
    const [start, stop] = [page * PAGE_ROWS, Math.min(rows.length, (page + 1) * PAGE_ROWS)];
    // All the bars of one kind share a scale.
    const most = (kind) => largest(keysOf(kind).flatMap((key) => rows.map((row) => row[key]))) || 1;
    const scales = { phases: most(".phases"), change: most(".change") };
    const cell = (row, { className, dataset: { key } }) =>
      element("td", { className }, CELLS[className](row[key], row, key, scales[className]));
    const line = (row) =>
      element("tr", { ariaCurrent: row === data.steps[chosen.step] }, ...this.headers.map((th) => cell(row, th)));
    $("tbody", this.card).replaceChildren(...rows.sort(this.order).slice(start, stop).map(line));
    $("output", this.card).value = rows.length
      ? `${number(start + 1)} to ${number(stop)} of ${number(rows.length)}`
      : "none";
    $("[data-turn='-1']", this.card).disabled = page === 0;
    $("[data-turn='1']", this.card).disabled = stop === rows.length;
  }
}

const listings = Object.fromEntries($$(".listing").map((card) => [card.id, new Listing(card)]));
