import gc

import pytest

from composcope import audit
from composcope.core.sample import Sample
from planted import additive, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


@pytest.mark.parametrize("dimension", [24, 200])
def test_an_audit_frees_its_samples_without_the_garbage_collector(dimension):
    def samples():
        return sum(type(each) is Sample for each in gc.get_objects())

    labels = grid(3, 3, repeats=12)
    points = additive(labels, dimension, noise=3)
    points[:, 0] *= 1000
    gc.collect()
    gc.disable()
    try:
        before = samples()
        audit(points, labels)
        assert samples() == before
    finally:
        gc.enable()
