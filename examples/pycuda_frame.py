"""Embed a face from a frame that PyCUDA holds on the GPU, with no trip through the host.

    python examples/pycuda_frame.py BUNDLE IMAGE

CuPy and PyTorch arrays go in the same way. It needs the `pycuda` extra.
"""

import sys

import pycuda.autoprimaryctx  # noqa: F401  Not autoinit, whose context edgebio could not read.
from pycuda import gpuarray

import edgebio

bundle, image = sys.argv[1:]
# A camera's or a decoder's buffer would be here already.
frame = gpuarray.to_gpu(edgebio.read_image(image))

with edgebio.Pipeline.load(bundle, device="cuda") as pipeline:
    embedding = pipeline.embed(frame)
print(embedding)
