"""An HTTP/1.1 server on loopback with a thread for each connection, all of which end when it stops."""

import selectors
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakSet

import h11
import httpx2

from .encodings import Response
from .routes import Router

_READ_BYTES = 1 << 16


class Server:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._stop_signal, self._stop_trigger = socket.socketpair()  # closing one end wakes `_accept`
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._threads: WeakSet[threading.Thread] = WeakSet()  # a thread drops out once it has ended
        self._acceptor = threading.Thread(target=self._accept, name="FakeClaude", daemon=True)
        self._acceptor.start()

    @property
    def open_connections(self) -> int:
        return len(self._connections)

    def stop(self) -> None:
        self._stop_trigger.close()
        self._acceptor.join()
        self._listener.close()
        self._stop_signal.close()
        with self._lock:
            for connection in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        for thread in list(self._threads):
            thread.join()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stop_signal, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                try:
                    connection, _ = self._listener.accept()
                except OSError:
                    continue
                with self._lock:
                    self._connections.add(connection)
                thread = threading.Thread(target=self._serve, args=(connection,), name="FakeClaude", daemon=True)
                self._threads.add(thread)
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            # A client may hang up at any point, or not speak HTTP.
            with suppress(OSError, ValueError, h11.RemoteProtocolError):
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for request, body in _read_requests(connection):
                    if not self._respond(connection, request, body):
                        break
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()

    def _respond(self, connection: socket.socket, request: h11.Request, body: bytes) -> bool:
        """True if the connection stays open."""
        headers = dict(httpx2.Headers(request.headers, encoding="latin-1"))
        response = self._router.handle(request.method.decode(), self.url + request.target.decode(), headers, body)
        if response.outcome.delay and _hangs_up_within(connection, response.outcome.delay):
            return False
        response.outcome.on_delivery()
        connection.sendall(_serialise(response))
        return not response.outcome.cut and headers.get("connection", "").lower() != "close"


def _read_requests(connection: socket.socket) -> Iterator[tuple[h11.Request, bytes]]:
    """Each request and its body. h11 doesn't see the responses, so each request gets a new parser."""
    parser, body = h11.Connection(h11.SERVER), bytearray()
    while not isinstance(event := parser.next_event(), h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            parser.receive_data(connection.recv(_READ_BYTES))
        elif isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            yield request, bytes(body)
            unread, _ = parser.trailing_data
            parser, body = h11.Connection(h11.SERVER), bytearray()
            parser.receive_data(unread or connection.recv(_READ_BYTES))


def _hangs_up_within(connection: socket.socket, seconds: float) -> bool:
    connection.settimeout(seconds)
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return False
    finally:
        connection.settimeout(None)


def _serialise(response: Response) -> bytes:
    headers = "".join(f"{name}: {value}\r\n" for name, value in response.headers.items())
    head = f"HTTP/1.1 {response.status} \r\n{headers}transfer-encoding: chunked\r\n\r\n".encode()
    chunks = [b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in response.chunks]
    return b"".join([head, *chunks, b"" if response.outcome.cut else b"0\r\n\r\n"])
