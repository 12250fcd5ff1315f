"""TCP proxies on loopback, in groups that can be cut."""

import asyncio
import threading

import uvloop

from tarry_ops.local.ports import LOOPBACK, free_port

# "reset" breaks every connection. "stall" holds all bytes, and delivers them late. "deaf" lets
# requests through and loses the replies, so that the client cannot know what happened.
CUTS = ("reset", "stall", "deaf")


class Network:
    """The thread that runs every link."""

    def __enter__(self):
        self.loop = uvloop.new_event_loop()
        self.links = []
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        for link in self.links:
            self.call(link.close())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def link(self):
        self.links.append(Link(self))
        return self.links[-1]

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()


class Link:
    def __init__(self, network):
        self.cut = None
        self.ends = set()
        self._network = network
        self._servers = []

    def to(self, port):
        """A new port that leads to this one."""
        front, loop = free_port(), self._network.loop
        listening = loop.create_server(lambda: _End(self, port), LOOPBACK, front)
        self._servers.append(self._network.call(listening))
        return front

    def set_cut(self, cut):
        """One of CUTS, or None to mend it."""
        self._network.call(self._set_cut(cut))

    async def close(self):
        await self._set_cut("reset")
        for server in self._servers:
            server.close()

    async def _set_cut(self, cut):
        broken = cut == "reset" or self.cut == "deaf"
        self.cut = cut
        for end in list(self.ends):
            if broken:
                end.transport.abort()
            else:
                end.regulate()


class _End(asyncio.Protocol):
    """One of a connection's two sockets. The client's knows the server's port."""

    def __init__(self, link, port=None, peer=None):
        self._link = link
        self._port = port
        self._early = []
        self.peer = peer

    def connection_made(self, transport):
        self.transport = transport
        self._link.ends.add(self)
        if self._link.cut == "reset":
            transport.abort()
        elif self.peer is None:
            self._connecting = asyncio.create_task(self._connect())

    def data_received(self, data):
        if self.peer is None:
            self._early.append(data)
        elif not (
            self.peer.transport.is_closing() or (self._link.cut == "deaf" and not self._port)
        ):
            self.peer.transport.write(data)

    def connection_lost(self, _error):
        self._link.ends.discard(self)
        if self.peer is not None:
            self.peer.transport.close()

    def regulate(self):
        if self.transport.is_closing():
            return
        if self._link.cut == "stall":
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    async def _connect(self):
        try:
            _, self.peer = await asyncio.get_running_loop().create_connection(
                lambda: _End(self._link, peer=self), LOOPBACK, self._port
            )
        except OSError:
            self.transport.abort()
            return
        self.data_received(b"".join(self._early))
        if self.transport.is_closing():
            self.peer.transport.close()
        self.regulate()
        self.peer.regulate()
