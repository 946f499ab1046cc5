"""Makes shards of unlabelled pictures. A word is kept where the shipped model and PP-OCRv6 agree on it.

python benchmarks/shipped/model_labels.py OUT PICTURES...

Needs `pip install rapidocr==3.10.0`. Text that only one of them finds, or that they read differently, is ignored.
"""

import sys
import unicodedata

import numpy as np
import pyarrow as pa
import shapely
from rapidfuzz.distance import Levenshtein
from rapidocr import EngineType, RapidOCR

from spotting import SpotError, Spotter, Word
from spotting.data.labels import Label
from spotting.data.scenes import shard_row
from spotting.geometry.resampling import resized
from spotting.io import files, images, sources, tables

LONGEST, SURE = 1280, 0.98


def bare(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


def labelled(word: Word, lines: list[tuple[str, float, shapely.Polygon]]) -> Label:
    """The peer's spelling wins where it is sure and at most a letter apart."""
    nearby = [(text, score) for text, score, place in lines if place.contains(shapely.Point(word.box[:2]))]
    for allowed in (0, 1) if len(word.text) > 3 else (0,):
        for text, score in nearby:
            for token in text.split():
                if Levenshtein.distance(bare(token), word.text) <= allowed and (score > SURE or not allowed):
                    return Label(token, np.array(word.polygon))
    return Label("", np.array(word.polygon), ignore=True)


def labels_of(image: np.ndarray) -> list[Label]:
    seen = peer(image[..., ::-1].copy())
    lines = list(zip(seen.txts, seen.scores, shapely.polygons(seen.boxes), strict=True)) if seen.txts else []
    result = spotter.read(image)
    unread = [Label("", np.array(region.polygon), ignore=True) for region in result.unread]
    # The detector learns a word that lies on an ignored line, and nothing from the rest of that line.
    whole_lines = [Label("", shapely.get_coordinates(place)[:4], ignore=True) for _, _, place in lines]
    return [*(labelled(word, lines) for word in result.words), *unread, *whole_lines]


out, *pictures = sys.argv[1:]
engines = {f"{stage}.engine_type": EngineType.OPENVINO for stage in ("Det", "Cls", "Rec")}
settings = {"Global.log_level": "critical", "Global.use_cls": False, "Global.text_score": 0.3}
peer = RapidOCR(params=engines | settings | {"Det.limit_side_len": 480})
spotter, rows = Spotter.load(min_score=0.15), []
for path in pictures:
    try:
        image = sources.pixels(next(iter(sources.expand(path))))
    except SpotError as error:
        print(error, file=sys.stderr)
        continue
    scale = min(1.0, LONGEST / max(image.shape))
    image = resized(image, *(round(side * scale) for side in image.shape[1::-1]))
    labels = labels_of(image)
    if not all(label.ignore for label in labels):
        rows.append(shard_row(path, "model-labelled", "train", images.encode(image), labels, image.shape[1::-1]))
tables.write_table(files.join(out, "train.parquet"), pa.Table.from_pylist(rows, tables.SHARD_SCHEMA), rows_per_group=4)
