"""The encoding of a text file that a person or a spreadsheet has saved."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252")


def encoding_of(start: bytes) -> str | None:
    """The codec for a file that begins with these bytes, or None if it is not text."""
    import chardet

    return chardet.detect(start, max_bytes=len(start) + 1, include_encodings=_ENCODINGS)["encoding"]
