"""The classifier's baseline: Pillow and onnxruntime in one process, on every core.

  baseline.py photos SOURCE FOLDER        writes small.jpg and large.jpg
  baseline.py run MODEL PHOTO SECONDS     prints photos a second
"""

import io
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnxruntime
from PIL import Image


def make_photos(source: str, folder: str) -> None:
    portrait = Image.open(source).convert("RGB")
    portrait.resize((448, 448), Image.Resampling.LANCZOS).save(f"{folder}/small.jpg", quality=90)
    # Grain gives the enlargement the file size of a camera's picture.
    large = numpy.asarray(portrait.resize((4000, 3000), Image.Resampling.LANCZOS), dtype=numpy.float32)
    large += numpy.random.default_rng(1).normal(0, 5, (3000, 4000, 1))
    Image.fromarray(large.clip(0, 255).astype(numpy.uint8)).save(f"{folder}/large.jpg", quality=90)


def photos_per_second(model: str, photo: str, seconds: float) -> float:
    # One inference on each core is faster than spreading each inference over all of them.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    with open(photo, "rb") as file:
        data = file.read()

    def classify() -> None:
        picture = Image.open(io.BytesIO(data)).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
        pixels = numpy.asarray(picture, dtype=numpy.float32).transpose(2, 0, 1)[None]
        if session.run(None, {"image": pixels})[0][0].argmax() != 2:
            raise ValueError("a harmless photo was flagged")

    def count_until(deadline: float) -> int:
        count = 0
        while time.monotonic() < deadline:
            classify()
            count += 1
        return count

    classify()
    cores = len(os.sched_getaffinity(0))
    started = time.monotonic()
    with ThreadPoolExecutor(cores) as pool:
        total = sum(pool.map(count_until, [started + seconds] * cores))
    return total / (time.monotonic() - started)


if __name__ == "__main__":
    if sys.argv[1] == "photos":
        make_photos(sys.argv[2], sys.argv[3])
    else:
        print(photos_per_second(sys.argv[2], sys.argv[3], float(sys.argv[4])))
