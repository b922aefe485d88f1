"""CURVE keys, in ZeroMQ's own certificate files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import zmq

from fxbt.core.errors import InputError, StorageError
from fxbt.core.files import make_folder
from fxbt.core.text import read_text

PUBLIC_SUFFIX, SECRET_SUFFIX = ".key", ".key_secret"
_Z85_KEY = r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}"


def write_keys(stem: Path) -> tuple[Path, Path]:
    """Writes a new pair of keys, and returns the public file and the secret one.

    Neither may exist already, as a lost key locks its owner out.
    """
    public, secret = (key.decode() for key in zmq.curve_keypair())
    public_path, secret_path = (Path(f"{stem}{end}") for end in (PUBLIC_SUFFIX, SECRET_SUFFIX))
    for path in (public_path, secret_path):
        if os.path.lexists(path):
            raise InputError(f"{path}: exists already, and a key is never overwritten")
    make_folder(secret_path.parent)
    text = f'metadata\ncurve\n    public-key = "{public}"\n'
    files = {
        secret_path: (f'{text}    secret-key = "{secret}"\n', 0o600),
        public_path: (text, 0o644),
    }
    made = []
    try:
        for path, (content, mode) in files.items():
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
                made.append(path)
                file.write(content)
    except OSError as error:
        for each in made:
            each.unlink()
        raise StorageError(f"{path}: cannot write it: {error.strerror}") from None
    return public_path, secret_path


def own_keys(name: str) -> tuple[bytes, bytes]:
    """Reads a secret key's file, and returns the public key and the secret one."""
    secret = _key(Path(name).expanduser(), "secret")
    return zmq.curve_public(secret), secret


def public_keys(names: Iterable[str]) -> list[bytes]:
    """Reads public keys. Each name is a file, or a folder of them."""
    keys = []
    for path in (Path(name).expanduser() for name in names):
        files = sorted(path.glob(f"*{PUBLIC_SUFFIX}")) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path}: has no {PUBLIC_SUFFIX} files")
        keys += [_key(file, "public") for file in files]
    return keys


def _key(path: Path, kind: str) -> bytes:
    text = read_text(path)
    found = re.search(rf"""^\s*{kind}-key\s*=\s*["']?({_Z85_KEY})["']?\s*$""", text, re.M)
    try:
        if found and zmq.curve_public(found[1].encode()):
            return found[1].encode()
    except zmq.ZMQError:
        pass  # 40 letters that encode more than 32 bytes
    suffix = SECRET_SUFFIX if kind == "secret" else PUBLIC_SUFFIX
    raise InputError(f"{path}: has no {kind} key; give the {suffix} file that fxbt keygen wrote")
