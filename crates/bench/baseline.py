"""The classifier's baseline, Pillow and onnxruntime on every core: baseline.py MODEL PHOTO...

Prints the seconds that the photos took.
"""

import io
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnxruntime
from PIL import Image

# One inference on each core is faster than spreading each inference over all of them.
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)


def classify(photo: bytes) -> None:
    picture = Image.open(io.BytesIO(photo)).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    pixels = numpy.asarray(picture, dtype=numpy.float32).transpose(2, 0, 1)[None]
    if session.run(None, {"image": pixels})[0][0].argmax() != 2:
        raise ValueError("a harmless photo was flagged")


photos = [Path(path).read_bytes() for path in sys.argv[2:]]
classify(photos[0])
started = time.monotonic()
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(classify, photos))
print(time.monotonic() - started)
