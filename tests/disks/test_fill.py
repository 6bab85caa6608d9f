import pytest

from tools.sandbox import fill
from tools.sandbox.processes import Sandbox


@pytest.fixture(scope="module")
def ceph():
    with Sandbox() as sandbox:
        yield fill.start(sandbox)


@pytest.mark.parametrize("layout", fill.LAYOUTS)
def test_a_whole_image_fills_the_fullest_osd_as_was_said(ceph, layout):
    found = fill.measure(ceph, layout)
    print(layout, found)
    assert found.ours == pytest.approx(found.real, rel=0.05)
