"""Reads a password that the fabric file names."""

from pathlib import Path

from hybrid_dcn.base.errors import InputError


def read_secret(key: str, path: str) -> str:
    """`key` is the fabric file's, for the message."""
    try:
        secret = Path(path).read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{key}: {path}: {error}") from None
    if not secret:
        raise InputError(f"{key}: {path}: the file is empty")
    return secret
