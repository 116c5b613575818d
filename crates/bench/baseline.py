"""What a team would write in Cordon's place: baseline.py MODEL CLAMD_SOCKET FILE...

Each file goes to clamd, unless the socket is "-", and each of its pictures to the classifier. There is no TLS,
storage or sandbox. Prints the seconds that the files took.
"""

import io
import multiprocessing
import socket
import sys
import time
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy
import onnxruntime
import pymupdf
from PIL import Image, ImageSequence

PROCESSES = 4
ICON_SIDE = 32


@cache
def session() -> onnxruntime.InferenceSession:
    # One inference on each core is faster than spreading each inference over all of them.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(sys.argv[1], options)


def scan_for_viruses(file: bytes) -> None:
    with socket.socket(socket.AF_UNIX) as clamd:
        clamd.connect(sys.argv[2])
        clamd.sendall(b"zINSTREAM\0" + len(file).to_bytes(4, "big") + file + bytes(4))
        if clamd.recv(256) != b"stream: OK\0":
            raise ValueError("a clean file was not OK to clamd")


def parts(file: bytes) -> Iterator[bytes]:
    if file.startswith(b"%PDF"):
        pdf = pymupdf.open(stream=file)
        for number in {picture[0] for page in pdf for picture in page.get_images()}:
            yield (pdf.extract_image(number) or {}).get("image", b"")
    elif file.startswith(b"PK"):
        package = zipfile.ZipFile(io.BytesIO(file))
        yield from (package.read(name) for name in package.namelist() if not name.endswith((".xml", ".rels")))
    else:
        yield file


def classify(picture: Image.Image) -> None:
    small = picture.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    session().run(None, {"image": numpy.asarray(small, dtype=numpy.float32).transpose(2, 0, 1)[None]})


def scan(path: str) -> None:
    file = Path(path).read_bytes()
    if sys.argv[2] != "-":
        scan_for_viruses(file)
    for part in parts(file):
        try:
            for frame in ImageSequence.Iterator(Image.open(io.BytesIO(part))):
                if max(frame.size) > ICON_SIDE:
                    classify(frame)
        except OSError:
            continue  # Pillow cannot read this part.


def warm_up(ready: "multiprocessing.Queue[None]") -> None:
    pymupdf.TOOLS.mupdf_display_errors(False)
    classify(Image.new("RGB", (64, 64)))
    ready.put(None)


if __name__ == "__main__":
    ready: "multiprocessing.Queue[None]" = multiprocessing.Queue()
    with multiprocessing.Pool(PROCESSES, warm_up, [ready]) as pool:
        for _ in range(PROCESSES):
            ready.get()
        started = time.monotonic()
        pool.map(scan, sys.argv[3:], chunksize=1)
        print(time.monotonic() - started)
