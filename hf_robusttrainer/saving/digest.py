"""A SHA-256 digest of the training inputs, from which the key of a checkpoint's state is derived."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..data.arrow import LIST_ARRAYS, iterate_stored_batches
from ..numerics import seed_generators

# How many examples are fetched twice, to find the fields that a private random generator changes.
SAMPLE_SIZE = 512
VARIABLE_LENGTH_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())

# The path of a value within an example, such as "/input_ids", and a part of its content.
Fragment = tuple[str, Any]


@dataclass(frozen=True)
class InputDigest:
    """The digest of a training set. It is a secret: never store it or log it.

    Args:
        value (`bytes`): The SHA-256 digest.
        covers_inputs (`bool`): False if inputs were omitted because they differ each time that they are fetched.
            `value` is then not sufficient as a secret.
    """

    value: bytes
    covers_inputs: bool = True


def _hash_fragments(fragments: Iterable[Fragment]) -> dict[str, bytes]:
    """Hash each path separately, so that the result does not depend on how the rows were batched."""
    hashers: defaultdict[str, Any] = defaultdict(hashlib.sha256)
    for path, content in fragments:
        hashers[path].update(content)
    return {path: hasher.digest() for path, hasher in hashers.items()}


def _describe_file(path: str) -> str:
    size = os.path.getsize(path) if os.path.isfile(path) else None
    return f"{os.path.basename(path)}:{size}"


def _serialize_array(path: str, array: pa.Array) -> Iterator[Fragment]:
    """Yield the values of `array` in a form that is independent of its buffers' layout and offset width."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    yield f"{path}:valid", array.is_valid().to_numpy(zero_copy_only=False)
    array = array.drop_null()
    if len(array) == 0:
        return
    if isinstance(array, pa.StructArray):
        fields = dict(zip([field.name for field in array.type], array.flatten(), strict=True))
        if fields.keys() == {"bytes", "path"}:
            # An image or audio file. Its directory differs between machines, and its name alone may be guessable.
            paths = fields["path"].filter(fields["bytes"].is_null()).drop_null().to_pylist()
            fields["path"] = pa.array([_describe_file(path) for path in paths], pa.large_string())
        for name, values in fields.items():
            yield from _serialize_array(f"{path}/{name}", values)
    elif isinstance(array, LIST_ARRAYS):
        yield f"{path}:lengths", array.value_lengths().to_numpy().astype("<i8")
        yield from _serialize_array(f"{path}/item", array.flatten())
    elif array.type in VARIABLE_LENGTH_TYPES:
        yield f"{path}:lengths", pc.binary_length(array).to_numpy().astype("<i8")
        yield path, b"".join(array.cast(pa.large_binary()).to_numpy(zero_copy_only=False))
    elif pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        yield path, array.to_numpy()
    else:
        yield path, "".join(f"{value}\0" for value in array.to_pylist()).encode()


def _serialize_columns(dataset: datasets.Dataset) -> Iterator[Fragment]:
    for name in dataset.column_names:
        for batch in iterate_stored_batches(dataset, [name]):
            yield from _serialize_array(f"stored/{name}", batch.column(0))


def _serialize_value(path: str, value: Any) -> Iterator[Fragment]:
    """Yield the content of one fetched example, or of one of its fields."""
    if isinstance(value, torch.Tensor):
        dense = value.detach().cpu()
        dense = dense if dense.layout == torch.strided else dense.to_dense()
        yield path, (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy().tobytes() + b"\0"
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _serialize_value(f"{path}/{key}", item)
    elif isinstance(value, list | tuple):
        if {*map(type, value)} <= {int, float, str}:
            yield path, ascii(value).encode()
        else:
            for index, item in enumerate(value):
                yield from _serialize_value(f"{path}/{index}" if isinstance(value, tuple) else path, item)
    elif isinstance(value, str | bytes | int | float | None):
        yield path, ascii(value).encode() + b"\0"
    elif hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        yield from _serialize_value(path, array.tolist() if array.dtype == object else array.tobytes())
    elif is_dataclass(value) and hasattr(value, "__dict__"):
        yield from _serialize_value(path, vars(value))
    else:
        yield f"{path}:unknown", b""


def _hash_examples(dataset: Any, indices: Iterable[int]) -> dict[str, bytes]:
    """Fetch examples under a fixed seed, which makes augmentation by the global generators reproducible."""
    with seed_generators(0):
        return _hash_fragments(fragment for index in indices for fragment in _serialize_value("", dataset[index]))


def _is_label(path: str) -> bool:
    return "label" in path.lower()


def _stores_inputs(dataset: datasets.Dataset) -> bool:
    """Whether some column holds text, files or arrays, rather than only labels and indices."""
    return any(
        field.type in VARIABLE_LENGTH_TYPES or pa.types.is_nested(getattr(field.type, "storage_type", field.type))
        for field in dataset.data.schema
        if not _is_label(field.name)
    )


def compute_input_digest(dataset: Any) -> InputDigest:
    """Digest every example of a training set, with the same result on every rank and in a later process.

    A `datasets.Dataset` is read from its Arrow columns, and a sample of its transformed examples is added. Any other
    dataset is fetched once in full. A field that differs between two fetches under the same seed is omitted. The
    global random generators are left as they were.

    Args:
        dataset: A `datasets.Dataset`, a map-style torch dataset, or a list of a stream's first examples.

    Returns:
        [`InputDigest`]: The digest.

    Example:

    ```python
    key_material = KeyMaterial(compute_input_digest(train_dataset))
    ```
    """
    is_arrow = isinstance(dataset, datasets.Dataset)
    hashes = _hash_fragments(_serialize_columns(dataset)) if is_arrow else {}
    is_stored = is_arrow and _stores_inputs(dataset)
    covers_inputs = True
    if not is_arrow or dataset.format["type"] == "custom":
        sample = np.linspace(0, len(dataset) - 1, SAMPLE_SIZE).astype(int).tolist()
        first, second = _hash_examples(dataset, sample), _hash_examples(dataset, sample)
        unstable = {path for path in first | second if first.get(path) != second.get(path)}
        fetched = first if is_stored else _hash_examples(dataset, range(len(dataset)))
        hashes |= {path: value for path, value in fetched.items() if path not in unstable}
        omitted = unstable | {path for path in fetched if path.endswith(":unknown")}
        covers_inputs = is_stored or all(map(_is_label, omitted))
    content = b"".join(ascii(path).encode() + value for path, value in sorted(hashes.items()))
    return InputDigest(hashlib.sha256(str(len(dataset)).encode() + content).digest(), covers_inputs)
