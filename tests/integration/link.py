"""A network link that a test can cut."""

import contextlib
import socket
import threading


class Link:
    """A relay from a loopback port to one of the tests' services."""

    def __init__(self, port, host="127.0.0.1"):
        self._target, self._is_up = (host, port), True
        self._sockets, self._lock = [], threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def cut(self):
        self._drop_connections()
        try:
            yield
        finally:
            self._is_up = True

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        self._drop_connections()

    def _drop_connections(self):
        with self._lock:
            self._is_up, ends, self._sockets = False, self._sockets, []
        for end in ends:
            _hang_up(end)

    def _accept(self):
        with contextlib.suppress(OSError):  # `close` ends it so
            while True:
                self._relay(self._listener.accept()[0])

    def _relay(self, near):
        with self._lock:  # or a connection made during the cut would outlive it
            try:
                if not self._is_up:
                    raise ConnectionRefusedError
                far = socket.create_connection(self._target)
            except ConnectionError:  # the link is cut, or the server behind it is restarting
                near.close()
                return
            self._sockets += [near, far]
            for source, sink in ((near, far), (far, near)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_pump, args=(source, sink), daemon=True).start()


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
