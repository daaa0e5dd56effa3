import pytest

import tilepad as tp


@pytest.fixture
def graph():
    return tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
