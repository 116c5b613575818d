"""A Flask application that says what it was sent."""

import hashlib
import sys

from flask import Flask, request

app = Flask(__name__)


def described(name, media_type, content):
    digest = hashlib.sha256(content).hexdigest()
    return {"name": name, "type": media_type, "hash": f"sha256:{digest}"}


@app.post("/upload")
def upload():
    files = [
        described(file.filename, file.content_type, file.read())
        for _, file in request.files.items(multi=True)
    ]
    scans = request.headers.get("X-Cordon-Scan-Ids")
    return {"files": files, "fields": request.form, "scans": scans}


app.run("127.0.0.1", int(sys.argv[1]))
