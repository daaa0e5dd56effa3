import pytest

import tilepad as tp


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no core is left waiting for them at the end."""
    longest = ("test_accuracy.py", "test_notebooks.py")
    items.sort(key=lambda item: item.path.name not in longest)
