"""A network link that a test can cut, silence or slow down."""

import contextlib
import queue
import socket
import threading
import time


class Link:
    """A relay from a loopback port to one of the tests' services."""

    def __init__(self, port, host="127.0.0.1"):
        self._target, self._is_up = (host, port), True
        self._sockets, self._lock = [], threading.Lock()
        self._delay, self._forwarding = 0.0, threading.Event()
        self._forwarding.set()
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

    @contextlib.contextmanager
    def silenced(self):
        """Hold back all data, and the news of a hang-up, while every connection stays open.

        New connections are accepted, and are silent too. What was held arrives afterwards.
        """
        self._forwarding.clear()
        try:
            yield
        finally:
            self._forwarding.set()

    @contextlib.contextmanager
    def delayed(self, seconds):
        """Deliver all data that many seconds late, in each direction, at full bandwidth."""
        self._delay = seconds
        try:
            yield
        finally:
            self._delay = 0.0

    def lead_to(self, port):
        """Sends new connections to another port, as a load balancer does when a node dies."""
        self._target = self._target[0], port

    def forwarded(self, data, is_client):
        """Gives what to pass on. A subclass may watch it, change it or hold it up."""
        return data

    def close(self):
        self._forwarding.set()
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
                in_flight = queue.Queue(maxsize=256)  # bounded, so that a sender can be held up
                reading = source, in_flight, source is near
                threading.Thread(target=self._read, args=reading, daemon=True).start()
                threading.Thread(target=self._write, args=(in_flight, sink), daemon=True).start()

    def _read(self, source, in_flight, is_client):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                data = self.forwarded(data, is_client)
                in_flight.put((time.monotonic() + self._delay, data))
        in_flight.put((time.monotonic() + self._delay, b""))

    def _write(self, in_flight, sink):
        while True:
            due, data = in_flight.get()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            self._forwarding.wait()
            if not data:
                break
            with contextlib.suppress(OSError):  # the other direction passes the hang-up on
                sink.sendall(data)
        _hang_up(sink)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
