"""One safetensors file for a learner or a model."""

import json
import os
import secrets
import shutil
import zlib
from pathlib import Path
from typing import Any

from jaxlearn.core.module import is_traced
from jaxlearn.files.encoding import Tensors, decode, encode

FORMAT = 1


def _checksum(tree: str, tensors: Tensors) -> str:
    total = zlib.crc32(tree.encode())
    for number in range(len(tensors)):
        own = tensors[str(number)]
        total = zlib.crc32(own.data, zlib.crc32(own.dtype.name.encode(), total))
    return f"{total:08x}"


def save(path: str | os.PathLike, x: Any) -> None:
    """Write a learner, a model or a kernel, or a batch, list or dict of those, to one file.

    A save that fails leaves any earlier file whole.

    Raises:
        TypeError: For a class or a function of your own that was not passed to `register`.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "svc.safetensors")
        ...     jl.save(path, jl.SVC(C=10.0))
        ...     jl.load(path)
        SVC(C=10.0)
    """
    import safetensors.numpy

    target, tensors = Path(path).resolve(), Tensors()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent}.")
    if is_traced(x):
        raise ValueError("save needs values. Call it outside jit, vmap and grad.")
    tree = json.dumps(encode(x, tensors), separators=(",", ":"))
    header = {"jaxlearn": str(FORMAT), "tree": tree, "crc32": _checksum(tree, tensors)}
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(safetensors.numpy.save(tensors, header))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> Any:
    import safetensors

    with safetensors.safe_open(path, "np") as file:
        header = file.metadata() or {}
        if "jaxlearn" not in header:
            raise ValueError("it is a safetensors file, but jaxlearn did not write it")
        if header["jaxlearn"] != str(FORMAT):
            raise ValueError(
                f"it has format {header['jaxlearn'][:20]!r}, and this release reads up to "
                f"{FORMAT}. Upgrade jaxlearn"
            )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _checksum(header["tree"], tensors) != header["crc32"]:
        raise ValueError("it is damaged: its checksum does not match")
    return decode(json.loads(header["tree"]), tensors)


def load(path: str | os.PathLike) -> Any:
    """Read what `save` wrote. It runs no code from the file, and imports nothing that it names.

    Raises:
        ValueError: If the file is damaged, foreign or newer, names a class that is not registered,
            or holds float64 while that is switched off.
    """
    from safetensors import SafetensorError

    try:
        return _read(Path(path))
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from error
    except (SafetensorError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"Cannot load {path}: it is truncated, damaged or no jaxlearn file ({error})."
        ) from error
