"""Checks sanitized copies with tools that share no code with Cordon.

Usage: check_copies.py STEP ORIGINALS COPIES

Each file in the folder COPIES is compared with the one in ORIGINALS that has the same name but for its
extension. It prints one line for each fault.
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from oletools import msodde, oleobj, olevba
from PIL import Image, ImageChops, ImageOps, ImageSequence, ImageStat

PRIVATE_TAGS = re.compile("GPS(Latitude|Longitude|Coordinates)|Serial|Artist|Creator$|OwnerName|Comment|Thumbnail")
ACTIVE_PDF_KEYS = re.compile(rb'"/(JS|EF)": |"/S": "/(JavaScript|Launch)"')
# Of 255, for each channel. A picture that is turned the wrong way differs by far more.
MAX_MEAN_DIFFERENCE = 12
Pairs = dict[Path, Path]
Faults = Iterator[tuple[Path, str]]


def run(*command: str | Path) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, capture_output=True, check=False)


def private_tags(pairs: Pairs) -> Faults:
    for tags in json.loads(run("exiftool", "-json", "-a", "-G1", "-ee", *pairs).stdout or "[]"):
        found = [tag for tag in tags if PRIVATE_TAGS.search(tag) and not tag.startswith("ICC")]
        if found:
            yield Path(tags["SourceFile"]), f"exiftool finds {found}"


def eight_bit(frame: Image.Image) -> Image.Image:
    """Pillow would cut 16-bit grey off at 255."""
    return (frame.convert("I").point(lambda level: level / 256) if frame.mode[0] == "I" else frame).convert("RGBA")


def frames(path: Path) -> list[Image.Image]:
    """Upright. Empty if neither Pillow nor libheif can read it."""
    try:
        if path.suffix in (".heic", ".heif"):
            with tempfile.TemporaryDirectory() as folder:
                run("heif-convert", path, f"{folder}/picture.png")
                return [Image.open(picture).convert("RGBA") for picture in sorted(Path(folder).iterdir())]
        with Image.open(path) as picture:
            all_frames = [picture] if picture.format == "MPO" else ImageSequence.Iterator(picture)
            shown = [eight_bit(ImageOps.exif_transpose(frame)) for frame in all_frames]
            # An animated PNG may begin with a picture for programs that cannot play it.
            return shown[1:] or shown if picture.info.get("default_image") else shown
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError):
        return []


def pixels(pairs: Pairs, *, are_identical: bool) -> Faults:
    for copy, original in pairs.items():
        before, after = frames(original), frames(copy)
        if before and (not after or (len(before) > 1) != (len(after) > 1)):
            yield copy, f"it has {len(after)} frames, not {len(before)}"
        for old, new in zip(before, after, strict=False):
            if old.size != new.size:
                yield copy, f"its size is {new.size}, not {old.size}"
                break
            difference = max(ImageStat.Stat(ImageChops.difference(old.convert("RGBa"), new.convert("RGBa"))).mean)
            if difference > (0 if are_identical else MAX_MEAN_DIFFERENCE):
                yield copy, f"its pixels differ by {difference:.1f}"
                break


def pdfs(pairs: Pairs) -> Faults:
    for copy, original in pairs.items():
        # Damage inside a page's content is the original's, and is kept.
        if run("qpdf", "--check", copy).returncode and not run("qpdf", "--check", original).returncode:
            yield copy, "qpdf --check fails"
        if ACTIVE_PDF_KEYS.search(run("qpdf", "--json", "--json-key=qpdf", copy).stdout):
            yield copy, "qpdf finds a script or an attachment"
        before, after = run("pdftotext", original, "-"), run("pdftotext", copy, "-")
        if before.returncode == 0 and before.stdout != after.stdout:
            yield copy, "its text differs"


def words_in_libreoffice(files: list[Path]) -> dict[str, list[bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["soffice", f"-env:UserInstallation=file://{folder}/profile", "--headless", "--convert-to", "pdf"]
        # A file that stops LibreOffice takes the rest of its batch with it.
        for batch in [*(files[start : start + 20] for start in range(0, len(files), 20)), *([file] for file in files)]:
            if not (Path(folder) / f"{batch[0].stem}.pdf").exists():
                run("timeout", "-s", "KILL", str(40 + 3 * len(batch)), *command, "--outdir", folder, *batch)
        return {pdf.stem: run("pdftotext", pdf, "-").stdout.split() for pdf in Path(folder).glob("*.pdf")}


def office_files(pairs: Pairs) -> Faults:
    before, after = words_in_libreoffice(list(pairs.values())), words_in_libreoffice(list(pairs))
    for copy in pairs:
        if copy.stem in before and copy.stem not in after:
            yield copy, "LibreOffice cannot open it"
        elif copy.stem in before and before[copy.stem] != after[copy.stem]:
            yield copy, "its text differs"
        if "[Content_Types].xml" not in zipfile.ZipFile(copy).namelist():
            continue
        if olevba.VBA_Parser(str(copy)).detect_macros():
            yield copy, "olevba finds a macro"
        if msodde.process_file(str(copy), msodde.FIELD_FILTER_DDE).strip():
            yield copy, "msodde finds a DDE link"
        links = oleobj.find_external_relationships(oleobj.XmlParser(str(copy)))
        if any(kind != "hyperlink" and target.startswith("http") for kind, target in links):
            yield copy, "oleobj finds remote content"


def drawings(pairs: Pairs) -> Faults:
    """Chromium reports each script that runs and each request. It can reach no other host."""
    copies, faults = list(pairs), set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            number = self.path.removeprefix("/drawings/")
            page = "".join(f'<iframe src="/drawings/{index}"></iframe>' for index in range(len(copies)))
            self.send_response(200)
            self.send_header("content-type", "image/svg+xml" if number.isdecimal() else "text/html")
            if number.isdecimal():
                allowed = "default-src 'none'; img-src data:; font-src data:; style-src 'unsafe-inline'"
                self.send_header("content-security-policy-report-only", f"{allowed}; report-uri /{number}")
            self.end_headers()
            if number.isdecimal() or self.path == "/":
                self.wfile.write(copies[int(number)].read_bytes() if number.isdecimal() else page.encode())

        def do_POST(self) -> None:
            report = json.loads(self.rfile.read(int(self.headers["content-length"])))["csp-report"]
            faults.add((copies[int(self.path[1:])], f"Chromium reports {report['effective-directive']}"))
            self.send_error(404)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as profile:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --virtual-time-budget=5000"
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        url = f"http://127.0.0.1:{server.server_port}/"
        page = run("chromium", *flags.split(), only_loopback, f"--user-data-dir={profile}", "--dump-dom", url)
        server.shutdown()
    if b"iframe" not in page.stdout:
        raise RuntimeError(page.stderr.decode())
    yield from sorted(faults)


def check(step: str, pairs: Pairs) -> Faults:
    if step != "active_content":
        yield from private_tags(pairs)
        yield from pixels(pairs, are_identical=step == "metadata")
        return
    for suffixes, family in [(r"\.pdf", pdfs), (r"\.svg", drawings), (r"\.(...[xm]|o[dt].)", office_files)]:
        if members := {copy: original for copy, original in pairs.items() if re.fullmatch(suffixes, copy.suffix)}:
            yield from family(members)


if __name__ == "__main__":
    originals = {path.stem: path for path in Path(sys.argv[2]).iterdir()}
    for path, fault in check(sys.argv[1], {copy: originals[copy.stem] for copy in sorted(Path(sys.argv[3]).iterdir())}):
        print(f"{path.name}: {fault}", flush=True)
