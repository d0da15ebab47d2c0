"""Thumbnails and file names of a dataset's images. An image is decoded only when its thumbnail is requested."""

import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import datasets
import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ...annotations.identity import get_string_columns
from ...data.arrow import read_stored_table
from ...numerics import seed_generators

PIXEL_VALUES = "pixel_values"
MAX_SIDE, MAX_LOSSLESS_SIDE = 384, 64
PATH_COLUMN_NAMES = ("file", "file_name", "filename", "file_path", "path", "image", "image_path", "image_file_path")


def _rescale_to_image(values: np.ndarray) -> Any:
    """Convert normalized or 16-bit `values` to an 8-bit image by min-max scaling."""
    from PIL import Image

    values = np.nan_to_num(values.astype(np.float32))
    return Image.fromarray(((values - values.min()) * (255 / (np.ptp(values) or 1))).astype(np.uint8))


def _encode_thumbnail(image: Any) -> bytes:
    from PIL import ImageOps

    if image.mode.startswith(("I", "F")):
        image = _rescale_to_image(np.asarray(image))
    image.thumbnail((MAX_SIDE, MAX_SIDE), reducing_gap=1)
    image = ImageOps.exif_transpose(image).convert("RGB")
    buffer = io.BytesIO()
    image.save(buffer, "PNG" if max(image.size) <= MAX_LOSSLESS_SIDE else "JPEG", quality=80)
    return buffer.getvalue()


def _encode_image_cell(cell: dict[str, Any] | None) -> bytes | None:
    from PIL import Image

    if cell is None:
        return None
    try:
        if cell["bytes"] or os.path.isfile(cell["path"] or ""):
            # A JPEG that is opened but not yet loaded can be decoded at a reduced resolution.
            with Image.open(io.BytesIO(cell["bytes"]) if cell["bytes"] else cell["path"]) as image:
                return _encode_thumbnail(image)
        return _encode_thumbnail(datasets.Image().decode_example(cell))
    except (OSError, ValueError):
        return None


@dataclass(frozen=True)
class _ImageColumnLoader:
    dataset: datasets.Dataset
    column_name: str

    def __call__(self, indices: list[int]) -> list[bytes | None]:
        cells = self.dataset.with_format("arrow", [self.column_name])[indices][self.column_name]
        return [_encode_image_cell(cell) for cell in cells.to_pylist()]


@dataclass(frozen=True)
class _PixelValuesLoader:
    """Renders the model's input, for a dataset without an image column."""

    get_batch: Callable[[list[int]], Mapping[str, Any]]

    def __call__(self, indices: list[int]) -> list[bytes | None]:
        # A transform may draw random numbers, and building a report must not change the run's random state.
        with seed_generators(0):
            return [self._render_example(index) for index in indices]

    def _render_example(self, index: int) -> bytes | None:
        pixels = self.get_batch([index]).get(PIXEL_VALUES)
        if pixels is None or pixels.ndim != 4:
            return None
        channels = pixels[0].float().cpu().numpy()
        values = channels[:3].transpose(1, 2, 0) if len(channels) >= 3 else channels[0]
        return _encode_thumbnail(_rescale_to_image(values))


def _find_image_column(dataset: Any) -> str | None:
    features = dataset.features if isinstance(dataset, datasets.Dataset) else {}
    return next((name for name, feature in features.items() if isinstance(feature, datasets.Image)), None)


def build_thumbnail_loader(
    dataset: Any, get_batch: Callable[[list[int]], Mapping[str, Any]], model: Any
) -> Callable[[list[int]], list[bytes | None]] | None:
    """Return a function from example indices to PNG or JPEG files, or `None` if the inputs are not images.

    Args:
        dataset: The user's dataset.
        get_batch (`Callable`): Returns the collated batch of a list of example indices.
        model: The model, whose `main_input_name` says whether it reads images.
    """
    if find_spec("PIL") is None:
        return None
    if column_name := _find_image_column(dataset):
        return _ImageColumnLoader(dataset, column_name)
    return _PixelValuesLoader(get_batch) if getattr(model, "main_input_name", None) == PIXEL_VALUES else None


def _read_paths(dataset: Any) -> list[str | None]:
    if not isinstance(dataset, datasets.Dataset):
        # The attribute of torchvision's `ImageFolder`.
        match getattr(dataset, "samples", None):
            case [(str(), _), *_] as samples if len(samples) == len(dataset):
                return [path for path, _ in samples]
        return []
    if column_names := [name for name in get_string_columns(dataset) if name.lower() in PATH_COLUMN_NAMES]:
        return read_stored_table(dataset, column_names[:1]).column(0).to_pylist()
    if column_name := _find_image_column(dataset):
        # Reordering whole cells would copy every image.
        paths = pc.struct_field(dataset.data.table[column_name], "path")
        return (paths if dataset._indices is None else paths.take(dataset._indices.column(0))).to_pylist()
    return []


def read_file_names(dataset: Any) -> pd.Series | None:
    """Return each image's path relative to the common directory, or `None` if `dataset` stores no paths."""
    paths = _read_paths(dataset)
    known_paths = [path for path in paths if path]
    if not known_paths:
        return None
    # Some paths are URLs within archives, which `commonpath` would rewrite.
    prefix_length = os.path.commonprefix(known_paths).replace("\\", "/").rfind("/") + 1  # noqa: RUF071
    return pd.Series([(path or "")[prefix_length:] for path in paths])
