"""Scan files with a Cordon server, and verify its webhooks."""

import json
import os
import random
import ssl
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, cast
from urllib.parse import quote

import httpx
from standardwebhooks import Webhook, WebhookVerificationError
from typing_extensions import Self, Unpack

from .types import Options, Report, Scan, Upload, WebhookEvent

__all__ = ["Cordon", "CordonError", "CordonTimeout", "WebhookVerificationError", "verify_webhook"]

_POLL_SECS = 30
_SILENCE_SECS = 2 * _POLL_SECS
_RETRIED_STATUSES = (408, 502, 503)
_LOST_CONNECTION = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.TimeoutException)


class CordonError(Exception):
    """A failed request. `status` is None if there was no reply."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status


class CordonTimeout(CordonError):
    """The time ran out. If `scan_id` is set, that scan goes on, and `wait` can pick it up."""

    def __init__(self, scan_id: str | None = None) -> None:
        super().__init__(f"Timed out waiting for {scan_id or 'the server'}")
        self.scan_id = scan_id


class Cordon:
    """A client that threads may share. Each `timeout` is in seconds, for the whole call."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, ca_file: str | None = None, retries: int = 5
    ) -> None:
        url = url or os.getenv("CORDON_URL")
        api_key = api_key or os.getenv("CORDON_API_KEY")
        if not url or not api_key:
            raise ValueError("Pass url and api_key, or set CORDON_URL and CORDON_API_KEY")
        ca_file = ca_file or os.getenv("CORDON_CA_FILE")
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else True
        # A redirect would take the key to another host.
        self._http = httpx.Client(base_url=url, headers={"x-api-key": api_key}, verify=trust, follow_redirects=False)
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def scan(
        self,
        file: str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes],
        *,
        timeout: float = 600,
        **options: Unpack[Options],
    ) -> Scan:
        """Upload a path, bytes, or all of an open file, and return the finished scan."""
        _require_known(options)
        if isinstance(file, (str, os.PathLike)):
            with open(file, "rb") as opened:
                return self.scan(opened, timeout=timeout, **options)
        if isinstance(file, (bytes, bytearray, memoryview)):
            file = bytes(file)
        elif not hasattr(file, "seekable"):
            raise TypeError(f"The file must be a path, bytes or an open file, not {type(file).__name__}")
        elif not file.seekable():
            # A retry would send only the rest, and get a verdict on that.
            raise ValueError("The file must be seekable")
        name = options.pop("file_name", None) or os.path.basename(str(getattr(file, "name", "upload")))
        form = {k: v if isinstance(v, str) else json.dumps(v) for k, v in options.items() if v is not None}
        return self._submit_and_wait(timeout, data=form, files={"file": (name, file)})

    def scan_url(
        self, url: str, *, file_headers: dict[str, str] | None = None, timeout: float = 600, **options: Unpack[Options]
    ) -> Scan:
        """Have the server fetch a file, and return the finished scan."""
        _require_known(options)
        return self._submit_and_wait(timeout, json={**options, "file_url": url, "file_headers": file_headers})

    def create_upload(self, *, timeout: float = 60, **options: Unpack[Options]) -> Upload:
        """Get a URL that takes one PUT without a key. It needs `webhook_url`, `forward_url` or `hold_secs`."""
        _require_known(options)
        return cast(Upload, self._request("POST", "/v1/scan", time.monotonic() + timeout, json=options).json())

    def wait(self, scan_id: str, *, timeout: float = 600) -> Scan:
        """Return the scan once its status is `complete` or `failed`."""
        deadline = time.monotonic() + timeout
        try:
            while True:
                scan: Scan = self._request("GET", f"{_path(scan_id)}?wait={_POLL_SECS}", deadline).json()
                if scan["status"] in ("complete", "failed"):
                    return scan
        except CordonTimeout:
            raise CordonTimeout(scan_id) from None

    def report(self, scan_id: str, *, timeout: float = 60) -> Report:
        return cast(Report, self._request("GET", f"{_path(scan_id)}/report", time.monotonic() + timeout).json())

    def sanitized(self, scan_id: str, *, timeout: float = 600) -> bytes:
        """Return the sanitized copy of a publishable file. The scan's `sanitized` has its name and type."""
        return self._request("GET", f"{_path(scan_id)}/sanitized", time.monotonic() + timeout).content

    def _submit_and_wait(self, timeout: float, **body: Any) -> Scan:
        deadline = time.monotonic() + timeout
        # wait=0 makes webhook_url optional, and gives the id at once, so that a timeout can name it.
        accepted = self._request("POST", "/v1/scan?wait=0", deadline, **body).json()
        return self.wait(accepted["scan_id"], timeout=deadline - time.monotonic())

    def _request(self, method: str, path: str, deadline: float, **body: Any) -> httpx.Response:
        # One key for all tries, so that a lost reply costs no second scan.
        headers = {"idempotency-key": str(uuid.uuid4())} if method == "POST" else {}
        retried = 0
        while True:
            pause = min(0.5 * 2**retried, 30) * random.uniform(0.5, 1)
            silence = min(_time_left(deadline), _SILENCE_SECS)
            request = self._http.build_request(method, path, headers=headers, timeout=silence, **body)
            request.stream = _BodyWithDeadline(cast(httpx.SyncByteStream, request.stream), deadline)
            try:
                reply = self._http.send(request)
            except httpx.RequestError as cause:
                _time_left(deadline)
                error = CordonError(str(cause) or type(cause).__name__)
                error.__cause__ = cause
                retryable = isinstance(cause, _LOST_CONNECTION) and not _is_certificate_error(cause)
            else:
                if reply.is_success:
                    return reply
                error = CordonError(_message(reply), reply.status_code)
                retryable = reply.status_code in _RETRIED_STATUSES
                if (retry_after := reply.headers.get("retry-after", "")).isdecimal():
                    pause += int(retry_after)
            if not retryable or retried >= self._retries or time.monotonic() + pause >= deadline:
                raise error
            time.sleep(pause)
            retried += 1


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> WebhookEvent:
    """Return the event in a raw body, or raise WebhookVerificationError if it is forged or five minutes off."""
    return cast(WebhookEvent, Webhook(secret).verify(body, dict(headers.items())))


class _BodyWithDeadline(httpx.SyncByteStream):
    """httpx times each write alone, so a slow upload could outlast any timeout."""

    def __init__(self, chunks: Iterable[bytes], deadline: float) -> None:
        self._chunks = chunks
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            _time_left(self._deadline)
            yield chunk


def _require_known(options: Options) -> None:
    """A misspelt `policy` would let a file pass without its rules."""
    known = sorted(Options.__optional_keys__)
    for name in options:
        if name not in known:
            raise TypeError(f"Unknown option {name!r}. The options are {', '.join(known)}")


def _path(scan_id: str) -> str:
    return f"/v1/scan/{quote(scan_id, safe='')}"


def _time_left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise CordonTimeout
    return seconds


def _is_certificate_error(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _message(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["error"])
    except (ValueError, KeyError, TypeError):  # A proxy's own page
        return f"HTTP {reply.status_code}"
