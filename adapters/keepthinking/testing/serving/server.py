"""An HTTP/1.1 server on loopback with a thread for each connection, all of which end when it stops."""

import selectors
import socket
import threading
from contextlib import suppress
from io import BufferedReader

from .encodings import Response
from .routes import Router


class Server:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._stop_signal, self._stop_trigger = socket.socketpair()
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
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
        for thread in self._threads:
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
                if len(self._threads) > 2 * len(self._connections):
                    self._threads = [thread for thread in self._threads if thread.is_alive()]
                thread = threading.Thread(target=self._converse, args=(connection,), name="FakeClaude", daemon=True)
                self._threads.append(thread)
                thread.start()

    def _converse(self, connection: socket.socket) -> None:
        try:
            # A client may hang up at any point, or not speak HTTP.
            with suppress(OSError, ValueError), connection.makefile("rb") as reader:
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while self._serve_one(connection, reader):
                    pass
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()

    def _serve_one(self, connection: socket.socket, reader: BufferedReader) -> bool:
        """True if the connection stays open."""
        if not (line := reader.readline()):
            return False
        method, target, _ = line.decode("latin-1").split(" ")
        headers: dict[str, str] = {}
        while line := reader.readline().strip():
            name, _, value = line.decode("latin-1").partition(":")
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        response = self._router.handle(method, self.url + target, headers, _read_body(reader, headers))
        if response.outcome.delay and _hangs_up_within(connection, response.outcome.delay):
            return False
        response.outcome.on_delivery()
        connection.sendall(_serialise(response))
        return not response.outcome.cut and headers.get("connection", "").lower() != "close"


def _read_body(reader: BufferedReader, headers: dict[str, str]) -> bytes:
    if headers.get("transfer-encoding") != "chunked":
        length = int(headers.get("content-length", 0))
        if len(body := reader.read(length)) < length:
            raise ConnectionAbortedError
        return body
    chunks = []
    while size := int(reader.readline(), 16):
        chunks.append(reader.read(size + 2)[:-2])
    reader.readline()
    return b"".join(chunks)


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
