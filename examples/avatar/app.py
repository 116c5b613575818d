#!/usr/bin/env python3
"""Takes an avatar from a browser to a bucket, through Cordon. The file never touches this program.

Usage: app.py [PORT]

It needs boto3, and these variables:
  CORDON_URL, CORDON_API_KEY   and CORDON_CA_FILE for a self-signed certificate
  WEBHOOK_URL                  where Cordon reports each result, such as ../receiver.py
  BUCKET                       with AWS's usual ones for its endpoint and credentials
"""

import json
import os
import re
import ssl
import sys
import urllib.error
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3
import botocore.config

POLICY = {"allow_types": ["image/jpeg", "image/png", "image/webp"], "max_bytes": 5 << 20, "deny": ["polyglot"]}
# Longer than the upload URL lasts, with time for the scan.
FORWARD_SECS = 3600

s3 = boto3.client("s3", config=botocore.config.Config(signature_version="s3v4"))
# By scan id. A real application keeps these in its database, with the user.
object_keys: dict[str, str] = {}


def cordon(method: str, path: str, body: object = None) -> Any:
    headers = {"x-api-key": os.environ["CORDON_API_KEY"], "content-type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(os.environ["CORDON_URL"] + path, data, headers, method=method)
    tls = ssl.create_default_context(cafile=os.environ.get("CORDON_CA_FILE"))
    with urllib.request.urlopen(request, timeout=60, context=tls) as reply:
        return json.load(reply)


def presign(action: str, key: str, **more: str) -> str:
    return str(s3.generate_presigned_url(action, {"Bucket": os.environ["BUCKET"], "Key": key, **more}, FORWARD_SECS))


def begin() -> dict[str, str]:
    """Only Cordon learns the URL that can write to the bucket."""
    key = f"avatars/{uuid.uuid4()}"
    request = {"policy": "avatars", "forward_url": presign("put_object", key), "webhook_url": os.environ["WEBHOOK_URL"]}
    scan = cordon("POST", "/v1/scan", request)
    object_keys[scan["scan_id"]] = key
    return {"scan_id": scan["scan_id"], "upload_url": scan["upload_url"]}


def outcome(scan_id: str) -> dict[str, str]:
    """Empty while the scan is under way."""
    scan = cordon("GET", f"/v1/scan/{scan_id}?wait=30")
    if scan["status"] not in ("complete", "failed"):
        return {}
    if scan.get("forwarded"):
        return {"url": presign("get_object", object_keys[scan_id], ResponseContentType=scan["policy"]["detected_type"])}
    if scan.get("verdict") == "blocked":
        return {"error": scan["policy"]["violations"][0]["message"]}
    is_refused = scan.get("verdict") in ("infected", "nsfw", "mixed")
    return {"error": "This picture is not allowed." if is_refused else "This picture could not be saved."}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match = re.fullmatch(r"/avatars/(\w+)", self.path)
        if self.path == "/":
            self.reply("text/html; charset=utf-8", Path(__file__).with_name("index.html").read_bytes())
        elif match and match[1] in object_keys:
            self.reply("application/json", json.dumps(outcome(match[1])).encode())
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        try:
            self.reply("application/json", json.dumps(begin()).encode())
        except urllib.error.URLError as error:
            self.send_error(502, explain=str(error))

    def reply(self, content_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    cordon("PUT", "/v1/policies/avatars", POLICY)
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8000
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
