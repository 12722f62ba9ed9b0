import numpy as np
import torch
from scipy import ndimage

from capsctl.nn.edges import sobel_magnitude, sobel_sum


def test_the_authors_edges_agree_with_scipy():
    images = torch.rand(2, 3, 7, 9, dtype=torch.float64)
    images[1, 2] *= 0.01  # a faint channel is scaled up by itself
    found = sobel_sum(images)
    for place in np.ndindex(2, 3):
        slopes = sum(ndimage.sobel(images[place], axis, mode="mirror") for axis in (0, 1))
        edges = np.abs(slopes - np.median(slopes))
        np.testing.assert_allclose(found[place], edges / edges.max(), atol=1e-5)


def test_the_magnitude_agrees_with_scipy():
    image = torch.rand(7, 9, dtype=torch.float64)
    edges = np.hypot(*(ndimage.sobel(image, axis, mode="nearest") for axis in (0, 1)))
    np.testing.assert_allclose(sobel_magnitude(image[None, None])[0, 0], edges / edges.max())


def test_a_flat_image_has_no_edges():
    for edges in (sobel_sum, sobel_magnitude):
        assert not edges(torch.full((1, 3, 6, 6), 0.3)).any()
