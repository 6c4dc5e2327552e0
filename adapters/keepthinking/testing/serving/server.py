"""An HTTP/1.1 server on loopback with a thread for each connection, all of which end when it stops."""

import selectors
import socket
import threading
from contextlib import suppress
from weakref import WeakKeyDictionary

import h11
import httpx2

from .routes import Router

_READ_BYTES = 1 << 16


class Server:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self._listener.setblocking(False)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._stop_signal, self._stop_trigger = socket.socketpair()  # closing one end wakes `_accept`
        self._lock = threading.Lock()  # so that no socket is shut down while it is being closed
        self._connections: WeakKeyDictionary[threading.Thread, socket.socket] = WeakKeyDictionary()
        self._acceptor = threading.Thread(target=self._accept, name="FakeClaude", daemon=True)
        self._acceptor.start()

    def stop(self) -> None:
        self._stop_trigger.close()
        self._acceptor.join()
        self._listener.close()
        self._stop_signal.close()
        for connection in list(self._connections.values()):
            with self._lock, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in list(self._connections):
            thread.join()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._stop_signal, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError):
                    connection, _ = self._listener.accept()
                    thread = threading.Thread(target=self._serve, args=(connection,), name="FakeClaude", daemon=True)
                    self._connections[thread] = connection
                    thread.start()

    def _serve(self, connection: socket.socket) -> None:
        http = h11.Connection(h11.SERVER)
        try:
            # A client may hang up at any point, or not speak HTTP.
            with suppress(OSError, ValueError, h11.ProtocolError):
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while not isinstance(event := http.next_event(), h11.ConnectionClosed):
                    if event is h11.NEED_DATA:
                        http.receive_data(connection.recv(_READ_BYTES))
                    elif isinstance(event, h11.Request):
                        request, body = event, bytearray()
                    elif isinstance(event, h11.Data):
                        body += event.data
                    else:
                        self._respond(connection, http, request, bytes(body))
                        http.start_next_cycle()  # raises unless a whole response was sent and more may follow
        finally:
            with self._lock:
                connection.close()

    def _respond(self, connection: socket.socket, http: h11.Connection, request: h11.Request, body: bytes) -> None:
        headers = dict(httpx2.Headers(request.headers, encoding="latin-1"))
        response = self._router.handle(request.method.decode(), self.url + request.target.decode(), headers, body)
        if response.outcome.delay and _hangs_up_within(connection, response.outcome.delay):
            return
        response.outcome.on_delivery()
        parts = [http.send(h11.Response(status_code=response.status, headers=list(response.headers.items())))]
        parts += [http.send(h11.Data(chunk)) for chunk in response.chunks if request.method != b"HEAD"]
        connection.sendall(b"".join(parts if response.outcome.cut else [*parts, http.send(h11.EndOfMessage())]))


def _hangs_up_within(connection: socket.socket, seconds: float) -> bool:
    connection.settimeout(seconds)
    try:
        return not connection.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return False
    finally:
        connection.settimeout(None)
