"""What a reader does to the explorer, and sees in it."""

_PLACE = """(chart, [x, y]) => {
    chart.scrollIntoView({block: "center"});
    const area = chart.querySelector(".nsewdrag").getBoundingClientRect();
    const along = (value, [from, to]) => (value - from) / (to - from);
    return [
        area.left + area.width * along(x, chart.layout.xaxis.range),
        area.bottom - area.height * along(y, chart.layout.yaxis.range),
    ];
}"""


class Reader:
    def __init__(self, frame):
        self.frame, self.mouse, self.keyboard = frame, frame.page.mouse, frame.page.keyboard
        self.wait()

    def wait(self):
        self.frame.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'")

    def click(self, selector):
        self.frame.locator(f"{selector} >> visible=true").first.click()
        self.wait()

    def fill(self, selector, text):
        self.frame.locator(f"{selector} >> visible=true").first.fill(str(text))
        self.wait()

    def open(self, tab):
        self.click(f"#tab-{tab}")

    def choose(self, **choices):
        for what, number in choices.items():
            self.fill(f"[data-chooses={what}]", number)

    def text(self, selector):
        return self.frame.inner_text(selector)

    def rows(self, selector):
        """Each cell's text; or its tooltip, which has a size exactly."""
        cells = "[...row.cells].map(td => td.querySelector('span')?.title || td.textContent)"
        return self.frame.eval_on_selector_all(
            f"{selector} tbody tr", f"rows => rows.map(row => {cells})"
        )

    def drawn(self, chart, path):
        """Part of what plotly was given, such as "data[0].z"."""
        return self.frame.eval_on_selector(chart, f"chart => chart.{path}")

    def lane(self, chart, name):
        """The height of a lane, on its chart's own axis."""
        names, heights = (self.drawn(chart, f"layout.yaxis.tick{key}") for key in ("text", "vals"))
        return round(heights[names.index(f"{name} ")])

    def hover(self, chart, x, y):
        """Point at a place on a chart's axes, and give the label that appears."""
        self.mouse.move(8, 8)
        label = self.frame.locator(f"{chart} .hoverlayer text")
        label.first.wait_for(state="detached")
        self.mouse.move(*self._place(chart, x, y))
        label.first.wait_for()
        return " ".join(label.all_text_contents())

    def press(self, chart, x, y):
        self.hover(chart, x, y)
        self.mouse.down()
        self.mouse.up()
        self.wait()

    def double_click(self, chart, x, y):
        self.mouse.dblclick(*self._place(chart, x, y))
        self.wait()

    def drag(self, chart, x0, x1, y):
        self.mouse.move(*self._place(chart, x0, y))
        self.mouse.down()
        self.mouse.move(*self._place(chart, x1, y), steps=3)
        self.mouse.up()
        self.frame.wait_for_function(
            "([chart, x]) => document.querySelector(chart).layout.xaxis.range[0] > x / 2",
            arg=[chart, x0],
        )
        self.wait()

    def _place(self, chart, x, y):
        return self.frame.eval_on_selector(chart, _PLACE, [x, y])
