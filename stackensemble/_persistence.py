"""The stored form of an estimator: plain data, a format version and a checksum."""

import pickle
import zlib
from typing import Any

import numpy as np

from ._shared import find_shared, is_shared, share

FORMAT_VERSION = 1


def seal(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT_VERSION, "crc32": _checksum(attributes), "attributes": attributes}


def unseal(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """Return the attributes of a stored estimator, if they are whole and in a known format."""
    version = state.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"This {owner} was saved in format {version}, and this stackensemble reads formats "
            f"up to {FORMAT_VERSION}. Upgrade stackensemble to open it."
        )
    attributes = state.get("attributes")
    if version == FORMAT_VERSION and isinstance(attributes, dict):
        _adopt_shared(attributes)
        if _checksum(attributes) == state.get("crc32"):
            return attributes
    raise pickle.UnpicklingError(
        f"This saved {owner} is damaged: its content does not match its checksum. "
        "Restore the file from a copy, or fit the model again."
    )


def _adopt_shared(attributes: dict[Any, Any]) -> None:
    """Hash shared arrays anew, and swap them for those that the process already holds."""
    for name, value in attributes.items():
        if is_shared(value):
            if value is not find_shared(value["sha256"]):
                attributes[name] = share(value["array"])
        elif type(value) is dict:
            _adopt_shared(value)


def _checksum(value: Any, crc: int = 0) -> int:
    """CRC-32 of the plain data in a value. Other objects answer for themselves."""
    if is_shared(value):
        value = value["sha256"]
    if isinstance(value, np.ndarray):
        if not value.dtype.hasobject:
            return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, crc)
        value = value.tolist()
    if type(value) is dict:
        value = list(value.items())
    if type(value) in (list, tuple):
        for item in value:
            crc = _checksum(item, crc)
    elif type(value) is bytes:
        crc = zlib.crc32(value, crc)
    elif type(value) in (str, int, float, bool):
        crc = zlib.crc32(str(value).encode(errors="surrogatepass"), crc)
    return crc
