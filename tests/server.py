"""A loopback HTTP server that injects faults."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CSV_BODY = b"x,y\n" + b"".join(b"%d,%d\n" % (x, x * x) for x in range(200))


class FaultInjectingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        fault = self.server.faults.pop(0) if self.server.faults else 200
        if fault == "silent":
            return time.sleep(1)
        body = self.server.bodies.get(self.path, CSV_BODY)
        self.send_response(200 if fault in ("cut", "ended early") else fault)
        self.send_header("Location", "/moved")
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        sent_body = body[: len(body) // 2] if fault in ("cut", "ended early") else body
        if fault != "ended early":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(sent_body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_http(*faults, bodies=None, headers=None):
    """Serve on loopback. Each of `faults` applies to one request; later requests succeed.

    A fault is a status code, "silent" (no response), "cut" (a truncated body), or
    "ended early" (a truncated body without Content-Length).
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler) as server:
        server.faults, server.requests, server.bodies = list(faults), [], bodies or {}
        server.headers = headers or {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
