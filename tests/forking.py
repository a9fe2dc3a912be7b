"""Forks Ray's workers from a process that has done their imports, which are half of a small search's time.

Ray runs `ask` in place of Python, and `serve` runs the worker. Tests of the command have ordinary workers.
"""

import json
import os
import runpy
import socket
import socketserver
import sys
import threading


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    pass


class Worker(socketserver.StreamRequestHandler):
    def handle(self):
        sys.argv, variables = json.loads(self.rfile.readline())
        os.environ.update(variables)
        threading.Thread(target=self.end_with_the_asker, daemon=True).start()
        runpy.run_path(sys.argv[0], run_name="__main__")

    def end_with_the_asker(self):
        self.connection.recv(1)
        os._exit(1)


def serve(address):
    import lightgbm  # noqa: F401

    import autoctr.api.driver.stages  # noqa: F401

    with Server(address, Worker) as server:
        print("ready", flush=True)
        server.serve_forever()


def ask(address, *command):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps([command, dict(os.environ)]).encode() + b"\n")
        connection.recv(1)


if __name__ == "__main__":
    {"serve": serve, "ask": ask}[sys.argv[1]](*sys.argv[2:])
