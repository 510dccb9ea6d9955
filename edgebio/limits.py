"""Sizes past which input is refused before it is decoded."""

MAX_PIXELS = 120_000_000
"""In one image or video frame: above a 108-megapixel phone camera."""

MAX_SIDE = 32_000
"""Pixels across or down: OpenCV cannot warp a picture with a side of 32,767."""

MAX_VIDEO_FRAMES = 20_000
"""In one video or folder of frames: eleven minutes at 30 frames a second."""

MAX_NAME_LENGTH = 200
"""Characters in a person's name."""

MAX_MODEL_BYTES = 2_000_000_000
"""A model with its weights; protobuf cannot hold 2 GiB."""

MAX_TEXT_BYTES = 64_000_000
"""A manifest, recipe or `eyes.csv`."""
