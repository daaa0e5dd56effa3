"""Bringing the data of a saved profile up to date.

Version 2 added vertex state, and each step's scope and figures by tile. Version 3 added the details.
"""

from typing import Any

FORMAT_VERSION = 3


def up_to_date(profile: dict[str, Any], version: int) -> dict[str, Any]:
    profile = _from_version_1(profile) if version == 1 else profile
    return {"details": None, **profile} if version < 3 else profile


def _from_version_1(profile: dict[str, Any]) -> dict[str, Any]:
    """That version counted no vertex state."""
    no_state = [0] * len(profile["sync_cycles"])
    return {
        **profile,
        "target": {**profile["target"], "vertex_state_bytes": 0},
        "steps": list(map(_step_from_version_1, profile["steps"])),
        "memory_bytes": {**profile["memory_bytes"], "vertex state": no_state},
    }


def _step_from_version_1(step: dict[str, Any]) -> dict[str, Any]:
    names = {"subject": "what", "subject_bytes": "size_bytes", "subject_pieces": "pieces"}
    bottleneck = {names.get(key, key): value for key, value in step["bottleneck"].items()}
    unknown = {"op": "", "origin": [], "scope": [], "packed": {}}
    memory = {**step["memory_bytes"], "vertex state": 0}
    return {**step, **unknown, "bottleneck": bottleneck, "memory_bytes": memory}
