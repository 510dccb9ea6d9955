"""Print the embeddings of aligned faces: embed.py BUNDLE CROPS.npy PRECISION..."""

import json
import sys

import numpy as np

from edgebio import Pipeline

bundle, file, *precisions = sys.argv[1:]
found = []
for precision in precisions:
    with Pipeline.load(bundle, precision=None if precision == "default" else precision) as pipeline:
        embeddings = [pipeline.embed_crops(crops).tolist() for crops in np.load(file)]
        found.append([pipeline.backend.precision, embeddings])
print(json.dumps(found))
