"""How far a file may outgrow its size on disk. Real data stays well within these."""

from quorabust.core.errors import InputError

MAX_LINE_CHARACTERS = 16_000_000
MAX_EXPANSION, _ANY_FILE_BYTES = 200, 128_000_000


def require_modest_expansion(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > _ANY_FILE_BYTES + MAX_EXPANSION * packed_bytes:
        raise InputError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, and over "
            f"{_ANY_FILE_BYTES // 10**6} MB. If it really holds so much, save it as plain CSV."
        )
