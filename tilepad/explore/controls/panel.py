"""The controls as a whole: a form for each tensor, and what the choices in them cost."""

import html
from collections.abc import Iterable
from importlib import resources
from typing import Any

import ipywidgets as widgets

from tilepad.api.simulation import checked_profile, simulate
from tilepad.errors import GraphError, TilepadError
from tilepad.explore.controls.code import Speller
from tilepad.explore.controls.figures import figures
from tilepad.explore.controls.form import Form
from tilepad.explore.controls.pictures import pictures
from tilepad.explore.controls.subjects import Subject, dearest, is_mappable, labelled
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.graph.checks import as_tensors
from tilepad.mapping.forms import MappingLike
from tilepad.planning.io_tiles import arranged
from tilepad.report.profile import Profile
from tilepad.report.tables import printable


class Controls:
    """What `tp.controls` gives. Its attributes are of the last choice that was not refused."""

    mappings: dict[Tensor, MappingLike]
    """For `tp.simulate` or `tp.run`. It holds only the tensors that were changed."""
    profile: Profile
    """What the graph costs with `mappings`. It need not fit."""
    code: str
    """Python that makes `mappings` and `profile` from `graph`."""
    refusal: str | None
    """Why the widgets' present choice was refused, if it was."""
    widget: Any
    """The ipywidgets box that holds it all."""

    def __init__(self, graph: Graph, tensors: Iterable[Tensor] | Tensor | None) -> None:
        self._graph, self._recorded = graph, recorder_of(graph).placement()
        self._own = self.profile = simulate(graph, allow_overflow=True)
        self._speller, self._forms = Speller(graph), dict[Tensor, Form]()
        offered = dearest(graph, self._own) if tensors is None else self._checked(tensors)
        if not offered:
            raise GraphError("there is no tensor on the tiles to make controls for")

        self._offered = offered
        self._picker = widgets.Dropdown(description="Tensor", options=labelled(offered))
        self._picker.observe(lambda _: self._pick(), "value")
        this, everything = (widgets.Button(description=d) for d in ("Reset", "Reset all"))
        this.on_click(lambda _: self._reset([self._forms[self._picked]]))
        everything.on_click(lambda _: self._reset(self._forms.values()))
        top = widgets.HBox([self._picker, this, everything]).add_class("tilepad-top")
        self._form, self._results = widgets.VBox(), widgets.HTML()
        style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
        self.widget = widgets.VBox([widgets.HTML(f"<style>{style}</style>"), top])
        self.widget.children += (self._form, self._results)
        self.widget.add_class("tilepad-controls")
        self._cost()
        self._pick()

    def __repr__(self) -> str:
        return f"<Controls at {self.profile.cycles:,} cycles, which need a live notebook to show>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self.widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def _checked(self, tensors: Iterable[Tensor] | Tensor) -> list[Tensor]:
        recorder_of(self._graph).check_owns(*(given := as_tensors(tensors)))
        for x in given:
            if not is_mappable(x):
                raise GraphError(
                    f"{x.label} has no mapping to choose: it is empty, on the host, or a loop's carry"
                )
            self._speller.tensor(x)  # Refuses a view that the code could not name.
        return list({self._speller.tensor(x): x for x in given}.values())

    @property
    def _picked(self) -> Tensor:
        return self._offered[int(self._picker.value)]

    def _pick(self) -> None:
        if (x := self._picked) not in self._forms:
            self._forms[x] = Form(Subject.of(x), self._changed)
        self._form.children = [self._forms[x].widget]
        self._draw()

    def _reset(self, forms: Iterable[Form]) -> None:
        for form in forms:
            form.reset()
        self._changed()

    def _changed(self) -> None:
        self._results.add_class("tilepad-busy")
        try:
            self._cost()
            self._draw()
        finally:
            self._results.remove_class("tilepad-busy")

    def _cost(self) -> None:
        graph, recorder = self._graph, recorder_of(self._graph)
        # Views go last, so that a choice for a whole tensor does not undo one for part of it.
        forms = sorted(self._forms.items(), key=lambda pair: pair[0] not in recorder.declared)
        try:
            if recorder.placement() is not self._recorded:  # A later cell has changed the graph.
                self._own, self._speller = simulate(graph, allow_overflow=True), Speller(graph)
                self._recorded = recorder.placement()
            mappings = {x: m for x, form in forms if (m := form.mapping()) is not None}
            placement = recorder.placement(mappings)
            profile = checked_profile(costed := arranged(placement), allow_overflow=True)
        except TilepadError as error:
            self.refusal = str(error)
            return
        self.mappings, self.profile, self.refusal = mappings, profile, None
        self.code = self._speller.program(mappings, fits=profile.fits)
        self._placement = placement if placement.is_split else costed

    def _draw(self) -> None:
        drawn = pictures(self._picked, self._placement, self.profile)
        shown = figures(self.profile, self._own) + drawn + f"<pre>{html.escape(self.code)}</pre>"
        if self.refusal:
            shown = (
                f'<p class="tilepad-refusal" role="alert"><b>Refused:</b> '
                f"{html.escape(printable(self.refusal))}<br><b>Below is the last choice that "
                f'worked.</b></p><div class="tilepad-stale">{shown}</div>'
            )
        self._results.value = f'<div class="tex2jax_ignore mathjax_ignore">{shown}</div>'
