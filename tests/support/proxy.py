"""A TCP forwarder on loopback, which stands for a network that fails."""

import contextlib
import socket
import threading
import time


class Proxy:
    def __init__(self, port, alter=bytes):
        """`alter` is given the bytes of each read, in both directions."""
        self.target, self.alter = ("127.0.0.1", port), alter
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.sockets, self.silenced, self.doomed = set(), set(), set()
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.socket()
                if far.connect_ex(self.target):
                    near.close()
                    far.close()
                    continue
                self.sockets.update([near, far])
                threading.Thread(target=self.serve, args=[near, far], daemon=True).start()

    def serve(self, near, far):
        (back := threading.Thread(target=self.forward, args=[far, near], daemon=True)).start()
        self.forward(near, far)
        back.join()
        for end in (near, far):
            self.sockets.discard(end)
            end.close()

    def forward(self, source, sink):
        with contextlib.suppress(OSError):
            while data := self.alter(source.recv(1 << 16)):
                if source not in self.silenced:
                    sink.sendall(data[: len(data) // 2] if source in self.doomed else data)
                if source in self.doomed:
                    break
        if source not in self.silenced:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Ends the connections that there are, wherever they have got to."""
        for end in self.sockets.copy():
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut_mid_frame(self):
        """As `cut`, after half of the next bytes on each connection that is busy."""
        self.doomed.update(self.sockets)
        time.sleep(0.2)
        self.cut()

    def silence(self):
        """Leaves the connections that there are open, and passes nothing more, not even an end."""
        self.silenced.update(self.sockets)
