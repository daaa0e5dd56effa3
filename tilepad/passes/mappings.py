"""Passes that change mappings, and no op."""

from collections.abc import Iterable

from tilepad.mapping import MappingMethod
from tilepad.program import Assignment, Buffer, Kind, Program
from tilepad.views.boxes import covers
from tilepad.views.resolve import resolve_whole, sources


def remap(program: Program, changes: Iterable[Assignment]) -> Program:
    """Give views their mappings, in order."""
    assignments = dict(program.assignments)
    program = program.with_assignments(assignments)
    for change in changes:
        assignments.update(reassigned(program, change))
    return program


def reassigned(program: Program, change: Assignment) -> dict[Buffer, tuple[Assignment, ...]]:
    """The assignments of each buffer that a change reaches: for a `MappingMethod`, only padding."""
    view, rule = change.view, change.rule
    assignments: dict[Buffer, tuple[Assignment, ...]] = {}
    if isinstance(rule, MappingMethod):
        padding = (pair for pair in resolve_whole(view) if pair[0].kind is Kind.PADDING)
        for buffer, boxes in padding:
            whole = Assignment(buffer.view, rule, change.site)
            earlier = assignments.get(buffer) or program.assignments_of(buffer)
            assignments[buffer] = (whole,) if covers(boxes, buffer.size) else (*earlier, change)
    else:
        for buffer in sources(view):
            is_whole = not view.may_alias and view.size == buffer.size
            assignments[buffer] = (*(() if is_whole else program.assignments_of(buffer)), change)
    return assignments
