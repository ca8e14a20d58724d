"""Length-prefixed messages over a pipe."""

from typing import IO

GREETING = b"covey worker ready\n"  # what a start-up script printed before this is not a message
END_OF_OUTPUT = b"\0covey: end of output\0\n"  # in the output stream: what follows is another object's


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little"))
    pipe.write(message)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes | None:
    """The next message, or None once the other end is gone."""
    header = pipe.read(8)
    size = int.from_bytes(header, "little")
    message = pipe.read(size)
    return message if len(header) == 8 and len(message) == size else None
