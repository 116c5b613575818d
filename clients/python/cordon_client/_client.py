"""One method for each route of /v1."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any, cast
from urllib.parse import quote

from typing_extensions import Self, Unpack

from ._http import CordonTimeout, Http
from .types import (
    Decision,
    Endpoint,
    Filters,
    KnownType,
    ListedScan,
    NamedPolicy,
    Options,
    PolicyRules,
    Report,
    Rescan,
    Ruling,
    Scan,
    Upload,
    Usage,
)

_POLL_SECS = 30


class Cordon:
    """A client that threads may share. Each `timeout` is in seconds, for the whole call or for one page of a list."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, ca_file: str | None = None, retries: int = 5
    ) -> None:
        self._http = Http(url, api_key, ca_file, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.client.close()

    def scan(
        self,
        file: str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes],
        *,
        timeout: float = 600,
        **options: Unpack[Options],
    ) -> Scan:
        """Upload a path, bytes, or all of an open file, and return the finished scan."""
        _require_known(options, Options.__optional_keys__)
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
        _require_known(options, Options.__optional_keys__)
        return self._submit_and_wait(timeout, json={**options, "file_url": url, "file_headers": file_headers})

    def create_upload(self, *, timeout: float = 60, **options: Unpack[Options]) -> Upload:
        """Get a URL that takes one PUT without a key. It needs `webhook_url`, `forward_url` or `hold_secs`."""
        _require_known(options, Options.__optional_keys__)
        return cast(Upload, self._json("POST", "/v1/scan", timeout, json=options))

    def upload(self, upload_url: str, content: bytes, *, timeout: float = 600) -> Scan:
        """Send a file to a URL from `create_upload`. The scan that it returns has only just begun."""
        return cast(Scan, self._json("PUT", upload_url, timeout, content=content))

    def get_scan(self, scan_id: str, *, timeout: float = 60) -> Scan:
        """Return the scan as it is now, finished or not."""
        return cast(Scan, self._json("GET", _path("scan", scan_id), timeout))

    def wait(self, scan_id: str, *, timeout: float = 600) -> Scan:
        """Return the scan once its status is `complete` or `failed`."""
        deadline, path = time.monotonic() + timeout, f"{_path('scan', scan_id)}?wait={_POLL_SECS}"
        try:
            while True:
                scan: Scan = self._json("GET", path, deadline - time.monotonic())
                if scan["status"] in ("complete", "failed"):
                    return scan
        except CordonTimeout:
            raise CordonTimeout(scan_id) from None

    def report(self, scan_id: str, *, timeout: float = 60) -> Report:
        return cast(Report, self._json("GET", _path("scan", scan_id, "report"), timeout))

    def held_file(self, scan_id: str, *, timeout: float = 600) -> bytes:
        """Return the file as it was uploaded, publishable or not, while it is held."""
        return self._http.request("GET", _path("scan", scan_id, "file"), timeout).content

    def sanitized(self, scan_id: str, *, timeout: float = 600) -> bytes:
        """Return the sanitized copy of a publishable file. The scan's `sanitized` has its name and type."""
        return self._http.request("GET", _path("scan", scan_id, "sanitized"), timeout).content

    def forward(
        self,
        scan_id: str,
        *,
        forward_url: str | None = None,
        forward_headers: dict[str, str] | None = None,
        timeout: float = 600,
    ) -> Scan:
        """Send a kept file to its storage. The scan's `forwarded` says whether that took it."""
        body = {"forward_url": forward_url, "forward_headers": forward_headers}
        return cast(Scan, self._json("POST", _path("scan", scan_id, "forward"), timeout, is_slow=True, json=body))

    def redeliver(self, scan_id: str, *, timeout: float = 60) -> None:
        self._json("POST", _path("scan", scan_id, "redeliver"), timeout)

    def scans(self, *, limit: int = 50, timeout: float = 60, **filters: Unpack[Filters]) -> Iterator[ListedScan]:
        """Yield every scan that matches, newest first, fetching `limit` at a time."""
        _require_known(filters, Filters.__optional_keys__)
        return self._pages("scans", {**filters, "limit": limit}, timeout)

    def delete_scan(self, scan_id: str, *, timeout: float = 60) -> None:
        self._json("DELETE", _path("scan", scan_id), timeout)

    def erase(self, subject: str, *, timeout: float = 600) -> int:
        """Delete every scan with this subject, and return how many there were."""
        return int(self._json("DELETE", "/v1/scans", timeout, is_slow=True, params={"subject": subject})["deleted"])

    def review(
        self,
        scan_id: str,
        decision: Ruling,
        *,
        waive: list[str] | None = None,
        note: str | None = None,
        timeout: float = 60,
    ) -> Scan:
        body = {"decision": decision, "waive": waive, "note": note}
        return cast(Scan, self._json("POST", _path("scan", scan_id, "review"), timeout, json=body))

    def undo_review(self, scan_id: str, *, timeout: float = 60) -> Scan:
        return cast(Scan, self._json("DELETE", _path("scan", scan_id, "review"), timeout))

    def decide(
        self,
        decision: Ruling,
        *,
        sha256: str | None = None,
        pdq: str | None = None,
        waive: list[str] | None = None,
        note: str | None = None,
        timeout: float = 60,
    ) -> Decision:
        """Allow or block a hash, with no scan."""
        body = {"decision": decision, "sha256": sha256, "pdq": pdq, "waive": waive, "note": note}
        return cast(Decision, self._json("POST", "/v1/decisions", timeout, json=body))

    def decisions(self, *, limit: int = 50, timeout: float = 60) -> Iterator[Decision]:
        """Yield every decision, newest first, fetching `limit` at a time."""
        return self._pages("decisions", {"limit": limit}, timeout)

    def delete_decision(self, decision_id: str, *, timeout: float = 60) -> None:
        self._json("DELETE", _path("decisions", decision_id), timeout)

    def set_policy(self, name: str, rules: PolicyRules, *, timeout: float = 60) -> NamedPolicy:
        return cast(NamedPolicy, self._json("PUT", _path("policies", name), timeout, json=rules))

    def get_policy(self, name: str, *, timeout: float = 60) -> NamedPolicy:
        return cast(NamedPolicy, self._json("GET", _path("policies", name), timeout))

    def policies(self, *, timeout: float = 60) -> list[NamedPolicy]:
        return list(self._json("GET", "/v1/policies", timeout)["policies"])

    def delete_policy(self, name: str, *, timeout: float = 60) -> None:
        self._json("DELETE", _path("policies", name), timeout)

    def types(self, *, timeout: float = 60) -> list[KnownType]:
        """Return the types that a policy's `allow_types` can name."""
        return list(self._json("GET", "/v1/types", timeout)["types"])

    def set_endpoint(self, name: str, endpoint: Endpoint, *, timeout: float = 60) -> Endpoint:
        return cast(Endpoint, self._json("PUT", _path("endpoints", name), timeout, json=endpoint))

    def get_endpoint(self, name: str, *, timeout: float = 60) -> Endpoint:
        return cast(Endpoint, self._json("GET", _path("endpoints", name), timeout))

    def endpoints(self, *, timeout: float = 60) -> list[Endpoint]:
        return list(self._json("GET", "/v1/endpoints", timeout)["endpoints"])

    def delete_endpoint(self, name: str, *, timeout: float = 60) -> None:
        self._json("DELETE", _path("endpoints", name), timeout)

    def start_rescan(self, *, timeout: float = 60, **filters: Unpack[Filters]) -> Rescan:
        """Scan held files and buckets' objects again. Without filters, it takes all of them."""
        return cast(Rescan, self._json("POST", "/v1/rescans", timeout, json=filters))

    def get_rescan(self, rescan_id: str, *, timeout: float = 60) -> Rescan:
        return cast(Rescan, self._json("GET", _path("rescans", rescan_id), timeout))

    def usage(self, *, timeout: float = 60) -> Usage:
        return cast(Usage, self._json("GET", "/v1/usage", timeout))

    def _submit_and_wait(self, timeout: float, **body: Any) -> Scan:
        deadline = time.monotonic() + timeout
        # wait=0 makes webhook_url optional, and gives the id at once, so that a timeout can name it.
        accepted = self._json("POST", "/v1/scan?wait=0", timeout, **body)
        return self.wait(accepted["scan_id"], timeout=deadline - time.monotonic())

    def _pages(self, name: str, query: dict[str, Any], timeout: float) -> Iterator[Any]:
        while True:
            page = self._json("GET", f"/v1/{name}", timeout, params=query)
            yield from page[name]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def _json(self, method: str, path: str, timeout: float, **body: Any) -> Any:
        return self._http.request(method, path, timeout, **body).json()


def _require_known(options: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt `policy` would let a file pass without its rules."""
    for name in options:
        if name not in known:
            raise TypeError(f"Unknown option {name!r}. The options are {', '.join(sorted(known))}")


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)
