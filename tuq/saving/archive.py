"""The file that holds a saved model: a zip of ``header.json`` and numbered ``.npy`` arrays."""

import importlib.metadata
import io
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tuq.core.files import atomic, require_format

FORMAT = 2
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def write_archive(path: Path, header: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
    """Write the whole file or none of it. The same content gives the same bytes."""
    text = json.dumps({"format": FORMAT, "tuq": importlib.metadata.version("tuq"), "arrays": len(arrays), **header})
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("header.json"), text)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_archive(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The header and the arrays, each checked against its checksum."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a model that tuq saved")
        try:
            with zipfile.ZipFile(file) as archive:
                if "header.json" not in archive.namelist():
                    raise ValueError(f"{path} is not a model that tuq saved")
                header = json.loads(archive.read("header.json"))
                require_format(path, header.get("format"), FORMAT)
                members = (io.BytesIO(archive.read(f"{number}.npy")) for number in range(header["arrays"]))
                return header, [np.load(member, allow_pickle=False) for member in members]
        except (*DAMAGE, OSError, RuntimeError, KeyError, AttributeError, UnicodeError, json.JSONDecodeError):
            raise ValueError(f"{path} is cut short or damaged: copy it again, or fit the model again") from None
