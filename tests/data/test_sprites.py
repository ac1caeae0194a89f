import numpy as np
import pytest

from composcope.data.generated import draw, read_sprites


def test_the_default_grid_has_1296_different_images():
    source = read_sprites({})
    assert source.labels.nunique().tolist() == [4, 3, 3, 4, 3, 3]
    images = list(source.images(np.arange(len(source.labels))))
    assert len({image.tobytes() for image in images}) == 1296
    assert not any(image[[0, -1]].any() or image[:, [0, -1]].any() for image in images)


def test_a_square_has_its_area_centre_colour_and_soft_edges():
    image = draw("red", "square", 0.5, 20, 0.3, 0.7, 128)
    ink = image[..., 0] / 255
    assert not image[..., 1:].any()
    assert ink.mean() == pytest.approx(0.5**2 / 2, rel=0.02)
    centre = [(ink * (axis + 0.5)).sum() / ink.sum() / 128 for axis in np.indices(ink.shape)]
    assert centre == pytest.approx([0.7, 0.3], abs=0.002)
    assert len(np.unique(ink)) > 8


def test_a_concept_held_at_one_value_is_no_concept():
    assert "size" not in read_sprites({"grid": {"size": [0.4]}}).labels
