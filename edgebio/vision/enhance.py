"""The cross-spectral paper's adaptive enhancement; the reference for the GPU kernel."""

import cv2
import numpy as np

from edgebio.arrays import Array, Floats
from edgebio.errors import InputError
from edgebio.vision.face_input import FaceInput, blur_radius

FLAT_RANGE = 1e-5
"""A range this small beside the values themselves is float32 rounding, not a picture."""

FLAT_DEVIATION = 1e-6
"""Likewise for the deviation of the difference of Gaussians."""


def enhance(crop: Array, blur_scale: float = 6.0) -> Floats:
    """Enhance a grey crop of any numeric type to float32 in 0..1. A flat crop gives zeros.

    `blur_scale` is for a crop 128 pixels wide; other widths get it in proportion.
    """
    crop = np.asarray(crop)
    if (
        crop.ndim != 2
        or not crop.size
        or crop.dtype.kind not in "uif"
        or not np.isfinite(crop).all()
    ):
        raise InputError("enhance takes a grey crop: a 2-D array of finite numbers")
    if not 0 < blur_scale < np.inf:
        raise InputError("blur_scale must be above zero")
    return _enhance(crop.astype(np.float32, copy=False), blur_scale * crop.shape[1] / 128)


def normalise(crops: Floats, settings: FaceInput) -> Floats:
    """Turn the crops of one face into the network's input, of shape `settings.shape`."""
    if settings.scale:
        mean, scale = np.array([settings.mean, settings.scale], np.float32)[..., None, None]
        return (crops - mean) / scale
    finished = np.zeros(settings.shape, np.float32)
    rows = slice(settings.pad_rows, settings.pad_rows + settings.height)
    for index, crop in enumerate(crops):
        finished[index, rows] = (
            _enhance(crop, settings.blur_pixels) if settings.enhance else _stretch(crop)
        )
    return finished


def _enhance(crop: Floats, blur_pixels: float) -> Floats:
    image = _stretch(crop)
    gamma = min(max(1 - moments(image)[1], 0.2), 1.0)
    image **= np.float32(gamma)  # Equation 3.
    sigma = blur_pixels * moments(image)[1]
    if sigma == 0:
        return np.zeros_like(image)
    radius = blur_radius(blur_pixels)
    dog = _blur(image, sigma, radius) - _blur(image, 2 * sigma, radius)
    mean, deviation = moments(dog)
    if deviation < FLAT_DEVIATION:
        return np.zeros_like(image)
    tau = 1.5 * deviation
    return _stretch(((dog - mean) / deviation).clip(-tau, tau))  # Equations 4 and 5.


def _stretch(image: Array) -> Floats:
    low, high = image.min(), image.max()
    if high - low <= FLAT_RANGE * max(abs(low), abs(high)):
        return np.zeros_like(image)
    return (image - low) / (high - low)


def moments(image: Array) -> tuple[float, float]:
    """The mean and the standard deviation."""
    mean, deviation = cv2.meanStdDev(image)
    return mean.item(), deviation.item()


def _blur(image: Array, sigma: float, radius: int) -> Array:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    # Taps below float32's resolution change nothing, and their products are slow denormals.
    taps = (taps[taps > 1e-9] / taps.sum()).astype(np.float32)
    return cv2.sepFilter2D(image, -1, taps, taps, borderType=cv2.BORDER_REFLECT_101)
