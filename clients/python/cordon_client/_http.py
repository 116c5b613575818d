"""Requests to one server, with retries and a deadline."""

import os
import random
import ssl
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, cast

import httpx

_SILENCE_SECS = 60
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


class Http:
    def __init__(self, url: str | None, api_key: str | None, ca_file: str | None, retries: int) -> None:
        url = url or os.getenv("CORDON_URL")
        api_key = api_key or os.getenv("CORDON_API_KEY")
        if not url or not api_key:
            raise ValueError("Pass url and api_key, or set CORDON_URL and CORDON_API_KEY")
        ca_file = ca_file or os.getenv("CORDON_CA_FILE")
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else True
        # A redirect would take the key to another host.
        self.client = httpx.Client(base_url=url, verify=trust, follow_redirects=False)
        self._api_key = api_key
        self._retries = retries

    def request(self, method: str, path: str, timeout: float, *, is_slow: bool = False, **body: Any) -> httpx.Response:
        """`path` may be a whole URL, which gets no key. A slow request may stay silent until its time is up."""
        deadline = time.monotonic() + timeout
        headers = {"x-api-key": self._api_key} if path.startswith("/") else {}
        if method == "POST":
            # One key for all tries, so that a lost reply costs no second scan.
            headers["idempotency-key"] = str(uuid.uuid4())
        retried = 0
        while True:
            pause = min(0.5 * 2**retried, 30) * random.uniform(0.5, 1)
            silence = min(_time_left(deadline), timeout if is_slow else _SILENCE_SECS)
            request = self.client.build_request(method, path, headers=headers, timeout=silence, **body)
            request.stream = _BodyWithDeadline(cast(httpx.SyncByteStream, request.stream), deadline)
            try:
                reply = self.client.send(request)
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


class _BodyWithDeadline(httpx.SyncByteStream):
    """httpx times each write alone, so a slow upload could outlast any timeout."""

    def __init__(self, chunks: Iterable[bytes], deadline: float) -> None:
        self._chunks = chunks
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            _time_left(self._deadline)
            yield chunk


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
