#!/bin/sh
# Run every GPU test, then every GPU benchmark, from a checkout. It installs nothing.
# It needs a CUDA build of PyTorch and the packages of the `dev` extra; pytest-timeout is optional.
# TensorRT and its headers (TENSORRT_INCLUDE_DIR) are optional: what needs them is skipped.
# So is EDGEBIO_TEST_DATA, which unlocks the real faces and the published models.
# Arguments go to pytest, and PYTHON names the interpreter.
set -u
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
if [ -n "${EDGEBIO_TEST_DATA:-}" ]; then
  export EDGEBIO_MODELS="${EDGEBIO_MODELS:-$EDGEBIO_TEST_DATA/models}"
  export EDGEBIO_DETECTOR="${EDGEBIO_DETECTOR:-$EDGEBIO_TEST_DATA/yunet/face_detection_yunet_2023mar.onnx}"
fi

"$python" - <<'END' || exit 3
import sys
from importlib.util import find_spec

needed = """charset_normalizer cuda cv2 hypothesis msgspec onnx onnx_ir onnxruntime onnxscript onnxsim
platformdirs pytest safetensors torch triton typer""".split()
if missing := [name for name in needed if not find_spec(name)]:
    sys.exit(f"error: missing {', '.join(missing)}. Run: pip install '.[dev]'")
import torch

if not torch.cuda.is_available():
    sys.exit("error: PyTorch finds no CUDA device, so nothing would run")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)
END

# Only pytest knows where a mark comes from, so it collects every file. One that does not import
# may hold a GPU test: it fails the run, but stops nothing else.
status=0
"$python" -m pytest -q -rfEs -m gpu --continue-on-collection-errors "$@" || status=1
"$python" -m benchmarks gpu_kernels gpu_video gpu_pipeline gpu_foreign || status=1
exit $status
