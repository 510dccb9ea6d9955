"""Print what an install runs on."""

import json
import platform
from importlib.util import find_spec

import cuda.bindings
import cv2
import numpy

import edgebio

versions = {
    "machine": platform.machine(),
    "python": platform.python_version(),
    "numpy": numpy.__version__,
    "opencv": cv2.__version__,
    "cuda-bindings": cuda.bindings.__version__,
}
workstation_only = [name for name in ("torch", "triton", "openvino") if find_spec(name)]
print(json.dumps([versions, workstation_only, edgebio.__file__]))
