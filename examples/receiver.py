#!/usr/bin/env python3
"""A webhook receiver that checks Cordon's signatures. It needs only the standard library.

Usage: WEBHOOK_SECRET=whsec_... receiver.py CERT_FILE KEY_FILE [PORT]
"""

import base64
import hmac
import json
import os
import ssl
import sys
import time
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

MAX_AGE_SECS = 300
MAX_BODY_BYTES = 64 * 1024


def is_authentic(secret: str, headers: Message, body: bytes) -> bool:
    sent_at = headers.get("webhook-timestamp", "")
    if not sent_at.isdecimal() or len(sent_at) > 12:
        return False
    if abs(time.time() - int(sent_at)) > MAX_AGE_SECS:
        return False
    key = base64.b64decode(secret.removeprefix("whsec_"))
    signed = f"{headers.get('webhook-id', '')}.{sent_at}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    # For a day after a rotation there are two signatures, and either will do.
    offered = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(expected, signature) for signature in offered)


class Handler(BaseHTTPRequestHandler):
    timeout = 10
    # A real receiver keeps these in its database.
    handled: ClassVar[set[str]] = set()

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return self.send_error(400)
        body = self.rfile.read(int(length))
        if not is_authentic(os.environ["WEBHOOK_SECRET"], self.headers, body):
            return self.send_error(401)
        event = json.loads(body)
        if self.headers["webhook-id"] not in self.handled:
            self.handled.add(self.headers["webhook-id"])
            outcome = event.get("verdict", event["event"])
            # Without a policy, a forward_url or a review, there is only the verdict.
            action = "publish" if event.get("publishable", outcome == "clean") else "hold"
            print(action, event.get("scan_id"), outcome, event.get("metadata"), flush=True)
        self.send_response(204)
        self.end_headers()


def main() -> None:
    if len(sys.argv) not in (3, 4) or "WEBHOOK_SECRET" not in os.environ:
        sys.exit(__doc__)
    port = int(sys.argv[3]) if len(sys.argv) == 4 else 9443
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[1], sys.argv[2])
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


if __name__ == "__main__":
    main()
