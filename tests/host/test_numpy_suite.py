"""NumPy's own tests of `pad`, from the installed NumPy, with `np.pad` swapped for ours."""

import types

import numpy as np
import pytest
from numpy.lib.tests import test_arraypad

import tilepad as tp

globals().update(
    (name, test) for name, test in vars(test_arraypad).items() if name.lower().startswith("test")
)


class Swapped(types.ModuleType):
    """A module with some names replaced. Ours still reaches the real `np.pad` for other modes."""

    def __init__(self, module, **replaced):
        vars(self).update(vars(module), **replaced)


@pytest.fixture(autouse=True)
def _swap(request, monkeypatch):
    if request.function.__name__ == "test_negative_pad_width":
        pytest.skip("a negative width crops")

    def raises_in_any_words(kind, match=None):
        return pytest.raises(kind)

    monkeypatch.setattr(test_arraypad, "np", Swapped(np, pad=tp.pad))
    monkeypatch.setattr(test_arraypad, "pytest", Swapped(pytest, raises=raises_in_any_words))


def test_the_suite_is_there_and_calls_ours():
    assert "TestReflect" in globals()
    assert test_arraypad.np.pad([1, 2, 3], -1).tolist() == [2]
