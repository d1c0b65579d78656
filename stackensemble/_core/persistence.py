"""The stored form of an estimator: plain data, a format version and a checksum."""

import pickle
import zlib
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from .migration import FORMAT_VERSION, migrate
from .shared import find_shared, is_shared, share


class Record:
    """A dataclass that is stored as its fields under a tag, so that pickles do not name it."""

    _by_tag: ClassVar[dict[str, type]] = {}
    _tag: ClassVar[str]

    def __init_subclass__(cls, tag: str) -> None:
        cls._tag = tag
        Record._by_tag[tag] = cls


def seal(attributes: dict[str, Any]) -> dict[str, Any]:
    plain = _flatten(attributes)
    return {"format": FORMAT_VERSION, "crc32": _checksum(plain), "attributes": plain}


def unseal(state: dict[str, Any], owner: type) -> dict[str, Any]:
    """Return the attributes of a stored estimator, if they are whole and in a known format."""
    version, attributes = state.get("format"), state.get("attributes")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"This {owner.__name__} was saved in format {version}, and this stackensemble reads "
            f"formats up to {FORMAT_VERSION}. Upgrade stackensemble to open it."
        )
    if isinstance(version, int) and version > 0 and isinstance(attributes, dict):
        _adopt_shared(attributes)
        if _checksum(attributes) == state.get("crc32"):
            migrate(attributes, version, owner)
            return _restore(attributes)
    raise pickle.UnpicklingError(
        f"This saved {owner.__name__} is damaged: its content does not match its checksum. "
        "Restore the file from a copy, or fit the model again."
    )


def _flatten(value: Any) -> Any:
    if isinstance(value, Record):
        named = {field.name: getattr(value, field.name) for field in fields(value)}  # type: ignore[arg-type]
        return {"__record__": value._tag} | _flatten(named)
    if type(value) is dict:
        return {name: _flatten(item) for name, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return (list if isinstance(value, list) else tuple)(map(_flatten, value))
    return value


def _restore(value: Any) -> Any:
    if type(value) is dict:
        items = {name: _restore(item) for name, item in value.items()}
        return Record._by_tag[items.pop("__record__")](**items) if "__record__" in items else items
    return type(value)(map(_restore, value)) if type(value) in (list, tuple) else value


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
