"""What `await handle` does."""

from __future__ import annotations

import asyncio
import socket

from ._core import Handle


async def end_of(handle: Handle) -> None:
    """Lets other tasks run until the submission has ended, and raises its error if it has one."""
    if not handle.done():
        with socket.socket(fileno=handle._watch()) as watched:
            watched.setblocking(False)
            await asyncio.get_running_loop().sock_recv(watched, 1)
    handle.wait()
