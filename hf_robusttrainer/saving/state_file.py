"""The encrypted file that holds our part of a checkpoint.

It is a safetensors file. Its metadata has a public header, and its tensors are AES-256-GCM ciphertexts: a manifest,
then the state's tensors in chunks. The key is derived from the digest of the training inputs by scrypt (RFC 7914), so
only a holder of the training set can read the state. Formats 1 and 2 were not encrypted.
"""

import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import torch
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..files import atomic_path, check_format, create_format_stamp
from .digest import InputDigest
from .directories import get_user_directory

FORMAT_NAME = "robusttrainer-state"
# `AESGCM` refuses messages of 2 GiB or more.
CHUNK_BYTES = 2**26
# With r=8 and p=1, as the OWASP Password Storage Cheat Sheet recommends.
SCRYPT_COST = 2**17
USER_KEY_FILE = "checkpoint.key"


def _read_user_key(may_create: bool) -> bytes:
    """Return this user's random secret, which supplements a digest that omits some inputs."""
    path = get_user_directory() / USER_KEY_FILE
    if may_create and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic_path(path) as partial:
                    partial.touch(mode=0o600)
                    partial.write_bytes(os.urandom(32))
    if not path.exists():
        raise FileNotFoundError(
            f"The checkpoint's key file {path} is missing. It is needed because the dataset returns different inputs "
            "on each access. Copy it from the machine that wrote the checkpoint."
        )
    return path.read_bytes()


class KeyMaterial:
    """Derives the encryption key from a digest of the training inputs. Keep one for a run: derivation is slow.

    Args:
        digest ([`InputDigest`]): The result of `compute_input_digest`.
    """

    def __init__(self, digest: InputDigest) -> None:
        self._digest = digest
        self._keys: dict[tuple[str, int, bool], bytes] = {}
        self.parameters: dict[str, Any] = {
            "salt": b64encode(os.urandom(16)).decode(),
            "scrypt_cost": SCRYPT_COST,
            "uses_user_key": not digest.covers_inputs,
        }

    def derive_key(self, parameters: Mapping[str, Any]) -> bytes:
        """Return the 256-bit key for `self.parameters`, or for the parameters in a file's header."""
        cache_key = (parameters["salt"], parameters["scrypt_cost"], parameters["uses_user_key"])
        salt, cost, uses_user_key = cache_key
        if cache_key not in self._keys:
            user_key = _read_user_key(may_create=salt == self.parameters["salt"]) if uses_user_key else b""
            scrypt = Scrypt(b64decode(salt), length=32, n=cost, r=8, p=1)
            self._keys[cache_key] = scrypt.derive(self._digest.value + user_key)
        return self._keys[cache_key]


def _get_nonce(header: Mapping[str, Any], chunk_index: int) -> bytes:
    """A random prefix for each file and a counter, so that no nonce repeats and no chunk can be reordered."""
    return b64decode(header["encryption"]["nonce_prefix"]) + chunk_index.to_bytes(4, "big")


def _split_into_chunks(tensor: Tensor, chunk_bytes: int) -> Iterator[Tensor]:
    if tensor.numel():
        # A one-element tensor counts as contiguous with any stride, which `view(torch.uint8)` refuses.
        flat = tensor.detach().contiguous().as_strided([tensor.numel()], [1])
        yield from flat.view(torch.uint8).split(chunk_bytes)


def _serialize_state(state: Mapping[str, Any]) -> Iterator[bytes]:
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    manifest = {
        "values": {name: value for name, value in state.items() if name not in tensors},
        "tensors": {name: [str(value.dtype).removeprefix("torch."), value.shape] for name, value in tensors.items()},
        "chunk_bytes": CHUNK_BYTES,
    }
    yield json.dumps(manifest).encode()
    for tensor in tensors.values():
        for chunk in _split_into_chunks(tensor, CHUNK_BYTES):
            yield chunk.cpu().numpy().tobytes()


def _deserialize_state(messages: Iterator[bytes]) -> dict[str, Any]:
    manifest = json.loads(next(messages))
    state = manifest["values"]
    for name, (dtype, shape) in manifest["tensors"].items():
        state[name] = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        for chunk in _split_into_chunks(state[name], manifest["chunk_bytes"]):
            chunk.copy_(_to_byte_tensor(next(messages)))
    return state


def _to_byte_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def write_state(path: Path, header: Mapping[str, Any], state: Mapping[str, Any], key_material: KeyMaterial) -> None:
    """Encrypt `state` and write it atomically.

    Args:
        path (`Path`): The file to write.
        header (`Mapping`): JSON values that stay readable without the key, such as the method. They are
            authenticated. Nothing that is computed from the examples, not even a hash, belongs here.
        state (`Mapping`): Tensors on any device, and JSON values, by name.
        key_material ([`KeyMaterial`]): The run's key material.

    Example:

    ```python
    write_state(checkpoint / STATE_FILE, {"method": "auto"}, {"scores": scores, "epoch": 2}, key_material)
    ```
    """
    encryption = key_material.parameters | {"nonce_prefix": b64encode(os.urandom(8)).decode()}
    header = {**header, **create_format_stamp(FORMAT_NAME), "encryption": encryption}
    encoded_header, cipher = json.dumps(header), AESGCM(key_material.derive_key(encryption))
    ciphertexts = {
        str(index): _to_byte_tensor(cipher.encrypt(_get_nonce(header, index), message, encoded_header.encode()))
        for index, message in enumerate(_serialize_state(state))
    }
    with atomic_path(path) as partial:
        save_file(ciphertexts, partial, metadata={"header": encoded_header})


class DamagedStateError(ValueError):
    """A state file is truncated or altered."""


@contextmanager
def _open_state_file(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, InvalidTag) as error:
        raise DamagedStateError(f"{path} is damaged. Resume from another checkpoint.") from error


def read_header(path: Path) -> dict[str, Any]:
    """Return the public header of a state file of any format, or raise `ValueError` if it is damaged or too new."""
    with _open_state_file(path) as file:
        header = json.loads((file.metadata() or {}).get("header", "{}"))
    check_format(header, FORMAT_NAME, path)
    return header


def is_encrypted(path: Path) -> bool:
    return "encryption" in read_header(path)


def read_state(path: Path, key_material: KeyMaterial) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read a state file of any format.

    Args:
        path (`Path`): The file to read.
        key_material ([`KeyMaterial`]): The run's key material. Formats 1 and 2 ignore it, and the caller must compare
            their `header["data"]` with the training set.

    Returns:
        `tuple[dict, dict]`: The header, and the state with its tensors on the CPU.

    Raises:
        `ValueError`: If the file was written for other training data, is damaged, or has a newer format.
    """
    header = read_header(path)
    with _open_state_file(path) as file:
        if "encryption" not in header:
            tensors = {name: file.get_tensor(name).clone() for name in sorted(file.keys())}
            return header, tensors | header.get("state", {})
        cipher = AESGCM(key_material.derive_key(header["encryption"]))
        encoded_header = file.metadata()["header"].encode()

        def decrypt_chunk(index: int) -> bytes:
            ciphertext = file.get_tensor(str(index)).numpy().tobytes()
            return cipher.decrypt(_get_nonce(header, index), ciphertext, encoded_header)

        try:
            decrypt_chunk(0)
        except InvalidTag:
            raise ValueError(
                f"{path.parent} was written for other training data: the rows, their order or their labels differ. "
                "Resume with the same data, or load the weights with from_pretrained and call train() without "
                "resume_from_checkpoint."
            ) from None
        return header, _deserialize_state(map(decrypt_chunk, count()))
