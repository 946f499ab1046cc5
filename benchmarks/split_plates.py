"""Links CCPD images into train, val and test folders by plate text, since the same car recurs.

python benchmarks/split_plates.py IMAGES OUT && spot prepare ccpd OUT SHARDS
"""

import sys
import zlib
from pathlib import Path

from spotting.data.labels.ccpd import parse

images, out = map(Path, sys.argv[1:])
for image in images.rglob("*.jpg"):
    slot = zlib.crc32(parse(image.name)[0].text.encode()) % 100
    folder = out / ("test" if slot < 10 else "val" if slot < 15 else "train")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / image.name).symlink_to(image.absolute())
