"""Makes the benchmark's files from a seed: make_files.py PHOTO FOLDER KIND

Each kind gets a folder of its name, which is kept for later runs.
"""

import io
import lzma
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy
from PIL import Image

RANDOM = numpy.random.default_rng(1)
WORDS = ["the", "of", "invoice", "quarter", "total", "report", "meeting", "budget", "and", "for", "delivery", "was"]
ZEROS = [bytes(1 << 24)] * 320  # 5 GiB
Files = Iterator[tuple[str, bytes]]


def photo(width: int, height: int) -> bytes:
    source = Image.open(sys.argv[1]).convert("RGB")
    left, top, right, bottom = RANDOM.uniform(0, 0.1, 4)
    box = (left * source.width, top * source.height, (1 - right) * source.width, (1 - bottom) * source.height)
    pixels = numpy.asarray(source.resize((width, height), Image.Resampling.BICUBIC, box), dtype=numpy.float32)
    # Grain gives the enlargement the file size of a camera's picture.
    pixels += 5 * RANDOM.standard_normal((height, width, 1), dtype=numpy.float32)
    saved = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(numpy.uint8)).save(saved, "JPEG", quality=90)
    return saved.getvalue()


def lines(count: int) -> list[str]:
    return [" ".join(RANDOM.choice(WORDS, 12)) for _ in range(count)]


def docx(pages: int, pictures: list[bytes]) -> bytes:
    saved = io.BytesIO()
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    text = "".join(f"<w:p><w:r><w:t>{line}</w:t></w:r></w:p>" for line in lines(50 * pages))
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("[Content_Types].xml", f'<Types><Override ContentType="{kind}"/></Types>')
        package.writestr("word/document.xml", f'<?xml version="1.0"?><w:document>{text}</w:document>')
        for number, picture in enumerate(pictures):
            package.writestr(f"word/media/image{number}.jpeg", picture)
    return saved.getvalue()


def pdf(pages: int, pictures: list[bytes]) -> bytes:
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"", b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]

    def add(entries: str, stream: bytes = b"") -> str:
        body = f"<<{entries}/Length {len(stream)}>>stream\n".encode() + stream + b"\nendstream"
        objects.append(body if stream else f"<<{entries}>>".encode())
        return f"{len(objects)} 0 R"

    kids = []
    for page in range(pages):
        drawing = "BT /F 10 Tf 12 TL 50 750 Td " + "".join(f"({line})'" for line in lines(50)) + " ET"
        resources = "/Font<</F 3 0 R>>"
        if page < len(pictures):
            width, height = Image.open(io.BytesIO(pictures[page])).size
            entries = f"/Width {width}/Height {height}/ColorSpace/DeviceRGB/BitsPerComponent 8/Filter/DCTDecode"
            resources += f"/XObject<</P {add('/Subtype/Image' + entries, pictures[page])}>>"
            drawing += " 160 0 0 120 50 20 cm /P Do"
        contents = add("/Filter/FlateDecode", zlib.compress(drawing.encode()))
        kids.append(add(f"/Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents {contents}/Resources<<{resources}>>"))
    objects[1] = f"<</Type/Pages/Count {pages}/Kids[{' '.join(kids)}]>>".encode()
    file, table = bytearray(b"%PDF-1.4\n"), f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    end = f"{table}trailer<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(file)}\n%%EOF\n"
    return bytes(file) + end.encode()


def documents() -> Files:
    for number in range(60):
        make, pictures = (docx, pdf)[number % 2], [photo(800, 600) for _ in range(number % 3)]
        yield f"{number}.{make.__name__}", make(int(RANDOM.integers(3, 30)), pictures)


def letters() -> Files:
    logo = photo(400, 200)
    for number in range(120):
        make = (docx, pdf)[number % 2]
        yield f"{number}.{make.__name__}", make(1, [logo])


def gifs() -> Files:
    # Six seconds of a camera that sways over a photo.
    for number in range(6):
        still, saved = Image.open(io.BytesIO(photo(640, 480))), io.BytesIO()
        corners = [(int(160 + 160 * numpy.sin(at / 40)), int(120 + 120 * numpy.cos(at / 60))) for at in range(150)]
        first, *rest = (still.crop((left, top, left + 320, top + 240)) for left, top in corners)
        first.save(saved, "GIF", save_all=True, append_images=rest, duration=40)
        yield f"{number}.gif", saved.getvalue()


def video() -> Files:
    # A slow pan with grain, at a web video's bit rate.
    still = Path(sys.argv[2], "still.jpg")
    still.write_bytes(photo(2800, 1600))
    pan = "format=yuv420p,loop=-1:1,setpts=N/30/TB,crop=1920:1080:440+440*sin(t/2):260+260*cos(t/3),noise=alls=3:allf=t"
    options = ["-t", "360", "-r", "30", "-c:v", "libx264", "-preset", "veryfast", "-b:v", "5M", "-f", "matroska", "-"]
    yield "pan.mkv", subprocess.check_output(["ffmpeg", "-v", "error", "-i", still, "-vf", pan, *options])


def bombs() -> Files:
    gzip, xz, saved = zlib.compressobj(wbits=31), lzma.LZMACompressor(preset=0), io.BytesIO()
    yield "gzip", b"".join(map(gzip.compress, ZEROS)) + gzip.flush()
    yield "xz", b"".join(map(xz.compress, ZEROS)) + xz.flush()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(5):
            with archive.open(f"{number}.bin", "w") as member:
                member.writelines(ZEROS[:64])
    yield "zip", saved.getvalue()


KINDS: dict[str, Callable[[], Files]] = {
    "notes": lambda: ((f"{number}.bin", RANDOM.bytes(4096)) for number in range(600)),
    "documents": documents,
    "photos": lambda: ((f"{number}.jpg", photo(4000, 3000)) for number in range(24)),
    "avatars": lambda: ((f"{number}.jpg", photo(448, 448)) for number in range(120)),
    "snapshots": lambda: ((f"{number}.jpg", photo(640, 480)) for number in range(120)),
    "letters": letters,
    "gifs": gifs,
    "video": video,
    "bombs": bombs,
}

if __name__ == "__main__":
    folder = Path(sys.argv[2], sys.argv[3])
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        unfinished.mkdir(parents=True, exist_ok=True)
        for name, content in KINDS[sys.argv[3]]():
            (unfinished / name).write_bytes(content)
        unfinished.rename(folder)
