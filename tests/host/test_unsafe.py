import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilepad as tp
from tilepad.host import unsafe


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", ">f8", "U3"])
def test_addresses_are_numpys(dtype):
    x = np.zeros((3, 4), dtype)
    for array in (x, x.T, x[1:, ::-1], x[2, 3, ...], np.broadcast_to(x[1], (5, 4))):
        assert unsafe.address_of(array) == array.ctypes.data


@pytest.mark.parametrize(
    ("true", "false"),
    [("object.__basicsize__", "object.__basicsize__ + 8"), ("np.intp", "np.int32")],
)
def test_a_false_assumption_stops_the_file_loading(true, false, tmp_path):
    copy = tmp_path / "unsafe.py"
    copy.write_text(Path(unsafe.__file__).read_text().replace(true, false))
    with pytest.raises(tp.TilepadError, match="cannot find the data of an array"):
        runpy.run_path(str(copy))


def test_no_other_file_takes_an_address_or_writes_llvm():
    root = Path(tp.__file__).parent
    paths = [*root.glob("host/*.py"), *root.glob("arrays/*.py"), root / "api/padding.py"]
    words = re.compile(r"\bid\(|\bctypes\b|\bllvmlite\b|\bintrinsic\b")
    assert {path.stem for path in paths if words.search(path.read_text())} == {"unsafe", "vectors"}
