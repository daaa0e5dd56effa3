import gc

import pytest

import tilepad as tp


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no core is left waiting for them at the end."""
    longest = ("test_accuracy.py", "test_notebooks.py")
    items.sort(key=lambda item: item.path.name not in longest)


def pytest_collection_finish():
    """With PyTorch and all the tests loaded, looking for garbage would take a tenth of the run."""
    gc.freeze()
    gc.set_threshold(10_000, 10, 100)
