import os

# The suite runs in two processes, and small products are slower on shared threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def without_figures(monkeypatch):
    """For tests that read only an audit's tables: drawing is most of the time that saving takes."""
    monkeypatch.setattr("composcope.report.figures.gallery.render_all", lambda *_: [])
