#!/usr/bin/env python3
"""Takes an avatar from a browser to a bucket, through Cordon. The file never touches this program.

The bucket gets a sanitized copy: upright, without its location, and in a format that browsers show.
It is there for as long as Cordon calls it publishable. When a moderator blocks it, it is
withdrawn, and when that is undone, or a flagged one is allowed, it is published.

Usage: app.py [PORT]

It needs boto3, and these variables:
  CORDON_URL, CORDON_API_KEY   and CORDON_CA_FILE for a self-signed certificate
  BUCKET                       with AWS's usual ones for its endpoint and credentials
"""

import json
import os
import re
import ssl
import sys
import threading
import time
import urllib.error
import urllib.request
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

POLICY = {
    "allow_types": ["image/jpeg", "image/png", "image/webp", "image/heic"],
    "max_bytes": 10_000_000,
    "deny": ["polyglot", "location"],
    "sanitize": ["reencode"],
}
# For this long, Cordon can send a withdrawn picture again.
HOLD_SECS = 30 * 24 * 3600
URL_SECS = 3600
POLL_SECS = 2

s3 = boto3.client("s3", config=botocore.config.Config(signature_version="s3v4"))
# Whether each scan's picture is in the bucket. A real application keeps this in its database, with the user.
published: dict[str, bool] = {}
one_change_at_a_time = threading.Lock()


def cordon(method: str, path: str, body: object = None) -> Any:
    headers = {"x-api-key": os.environ["CORDON_API_KEY"], "content-type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(os.environ["CORDON_URL"] + path, data, headers, method=method)
    tls = ssl.create_default_context(cafile=os.environ.get("CORDON_CA_FILE"))
    with urllib.request.urlopen(request, timeout=60, context=tls) as reply:
        return json.load(reply)


def address(scan_id: str) -> dict[str, str]:
    return {"Bucket": os.environ["BUCKET"], "Key": f"avatars/{scan_id}"}


def begin() -> dict[str, str]:
    scan = cordon("POST", "/v1/scan", {"policy": "avatars", "hold_secs": HOLD_SECS})
    published[scan["scan_id"]] = False
    return {"scan_id": scan["scan_id"], "upload_url": scan["upload_url"]}


def follow(scan_id: str) -> None:
    """Makes the bucket agree with the scan's current answer."""
    with one_change_at_a_time:
        try:
            publishable = cordon("GET", f"/v1/scan/{scan_id}").get("publishable", False)
        except urllib.error.HTTPError as error:
            # A picture goes with its scan, as when its uploader is erased.
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            s3.delete_object(**address(scan_id))
            published.pop(scan_id, None)
            return
        if publishable and not published[scan_id]:
            # Only Cordon learns the URL that can write to the bucket.
            request = {"forward_url": s3.generate_presigned_url("put_object", address(scan_id), URL_SECS)}
            published[scan_id] = cordon("POST", f"/v1/scan/{scan_id}/forward", request)["forwarded"]
        elif published[scan_id] and not publishable:
            s3.delete_object(**address(scan_id))
            published[scan_id] = False


def keep_following() -> None:
    """With a `webhook_url`, an application would call `follow` on each event instead."""
    while True:
        time.sleep(POLL_SECS)
        for scan_id in list(published):
            try:
                follow(scan_id)
            except (OSError, botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
                print(f"{scan_id}: {error}", file=sys.stderr)


def outcome(scan_id: str) -> dict[str, str]:
    """What the page shows. Empty while the scan is under way."""
    scan = cordon("GET", f"/v1/scan/{scan_id}?wait=30")
    if "publishable" not in scan:
        return {}
    follow(scan_id)
    if published[scan_id]:
        picture = {**address(scan_id), "ResponseContentType": scan["sanitized"]["detected_type"]}
        return {"url": s3.generate_presigned_url("get_object", picture, URL_SECS)}
    if scan["publishable"]:
        return {"error": "This picture could not be saved."}
    return {"error": " ".join(reason["message"] for reason in scan["reasons"])}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        match = re.fullmatch(r"/avatars/(\w+)", self.path)
        if self.path == "/":
            self.reply("text/html; charset=utf-8", Path(__file__).with_name("index.html").read_bytes())
        elif match and match[1] in published:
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
    threading.Thread(target=keep_following, daemon=True).start()
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8000
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
