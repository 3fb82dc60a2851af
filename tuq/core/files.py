"""Writing files so that a failure never leaves half of one."""

import contextlib
import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Protocol, runtime_checkable


@runtime_checkable
class _NamedTuple(Protocol):
    def _asdict(self) -> dict[str, object]: ...


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only once it is complete and on disk.

    A link is followed, and a file that is replaced passes on who may read it.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_all(folder: Path, files: dict[str, bytes]) -> None:
    """Write several files, none of which replaces an earlier one until all are written."""
    with contextlib.ExitStack() as stack:
        for name, content in files.items():
            file = stack.enter_context(atomic(folder / name))
            file.write(content)
            file.flush()
    for name in files:
        remove_drafts(folder / name)


def remove_drafts(pattern: Path) -> None:
    """Delete what killed processes left of files whose names match that of ``pattern``."""
    for draft in pattern.parent.glob(f".{pattern.name}.[0-9]*.part"):
        with contextlib.suppress(OSError):
            draft.unlink()


def protect_inputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Raise if writing any of ``outputs`` would overwrite one of ``inputs``."""
    sources = [source for source in inputs if source and source.exists()]
    for output in outputs:
        if output and output.exists() and any(map(output.samefile, sources)):
            raise ValueError(f"{output} is an input, and an output never overwrites one: choose another --out")


def json_bytes(value: object) -> bytes:
    """Strict JSON, with null for any number that is not finite."""

    def plain(item: object) -> object:
        if isinstance(item, _NamedTuple):
            return plain(item._asdict())
        if isinstance(item, dict):
            return {key: plain(part) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return list(map(plain, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return (json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n").encode()


def require_format(path: Path, found: object, known: int) -> None:
    """Raise unless this version of tuq can read format ``found``."""
    if not isinstance(found, int):
        raise ValueError(f"{path} has no format version, so tuq did not write it")
    if found > known:
        raise ValueError(f"{path} has format {found}, and this tuq reads up to format {known}: upgrade tuq")
