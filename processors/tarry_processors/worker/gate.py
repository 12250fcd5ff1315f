"""Lets a suspect run with the process to itself."""

import asyncio


class Gate:
    def __init__(self) -> None:
        self.closed = False
        self.inside = 0
        self._opened = asyncio.Event()
        self._emptied = asyncio.Event()

    async def enter(self, *, alone: bool) -> None:
        while self.closed:
            await self._opened.wait()
        if alone:
            self.closed = True
            self._opened.clear()
            try:
                while self.inside:
                    self._emptied.clear()
                    await self._emptied.wait()
            except BaseException:
                self._open()
                raise
        self.inside += 1

    def leave(self, *, alone: bool) -> None:
        self.inside -= 1
        if alone:
            self._open()
        elif self.closed and not self.inside:
            self._emptied.set()

    def _open(self) -> None:
        self.closed = False
        self._opened.set()
