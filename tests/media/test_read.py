"""Files as people have them give the clean file's pixels, or one line that names the file."""

import os
import shutil
import struct
import subprocess
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from edgebio import InputError, read_image
from edgebio.media.read import read_levels, read_video
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

av = pytest.importorskip("av")

BGR = render(1, 0, 96, 128)[0]
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
RGB = Image.fromarray(BGR[..., ::-1])


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tiff", "a.ppm", "a.webp", "Zoë 李 a.PNG"])
def test_lossless_formats(tmp_path, name):
    RGB.save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), BGR)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"mode": "CMYK"}])
def test_jpeg(tmp_path, options):
    RGB.convert(options.get("mode", "RGB")).save(tmp_path / "a.JPG", quality=98, **options)
    assert np.abs(read_image(tmp_path / "a.JPG") - BGR.astype(int)).mean() < 2


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA"])
def test_grey_palette_and_alpha(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.png")
    assert (np.atleast_3d(read_image(tmp_path / "a.png")) == GREY[..., None]).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff", ".webp", ".avif"])
@pytest.mark.parametrize(
    ("orientation", "store"),
    [(2, np.fliplr), (3, lambda x: np.rot90(x, 2)), (6, np.rot90), (8, lambda x: np.rot90(x, -1))],
)
def test_exif_rotation(tmp_path, suffix, orientation, store):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a{suffix}"
    Image.fromarray(store(BGR)[..., ::-1]).save(path, exif=exif, quality=98, **{"lossless": True})
    assert np.abs(read_image(path) - BGR.astype(int)).mean() < 2


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize(
    ("suffix", "clean"),
    [
        *((s, GREY) for s in (".png", ".tiff", ".pgm")),
        *((s, BGR) for s in (".png", ".tiff", ".ppm")),
    ],
)
def test_sixteen_bit_files_with_any_bits_used(tmp_path, bits, suffix, clean):
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), np.rint(clean / 255 * (2**bits - 1)).astype(np.uint16))
    np.testing.assert_array_equal(read_image(path), clean)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize(("kind", "clean"), [(b"P5", GREY // 8), (b"P6", BGR // 8)])
def test_a_stated_white_holds_for_a_dark_picture(tmp_path, bits, kind, clean):
    values = np.rint(np.atleast_3d(clean)[..., ::-1] / 255 * (2**bits - 1)).astype(">u2")
    (tmp_path / "a.ppm").write_bytes(b"%s 96 128 %d\n" % (kind, 2**bits - 1) + values.tobytes())
    np.testing.assert_array_equal(read_image(tmp_path / "a.ppm"), clean)


@pytest.mark.parametrize("clean", [GREY, BGR])
def test_hot_pixels_do_not_darken_the_rest(tmp_path, clean):
    stored, expected = np.rint(clean / 255 * 1023).astype(np.uint16), clean.copy()
    for place in ((0, 0), (40, 50), (slice(None), 7)):
        stored[place], expected[place] = 65535, 255
    cv2.imwrite(str(tmp_path / "a.png"), stored)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm"])
def test_a_truncated_deep_picture_is_named(tmp_path, suffix):
    content = cv2.imencode(suffix, BGR.astype(np.uint16) * 257)[1].tobytes()
    (tmp_path / f"broken{suffix}").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="broken"):
        read_image(tmp_path / f"broken{suffix}")


def test_a_deep_picture_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    content = cv2.imencode(".png", np.rot90(BGR).astype(np.uint16) * 257)[1].tobytes()
    (tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), BGR)


@pytest.mark.parametrize("stored", [BGR, BGR.astype(np.uint16) * 257, GREY.astype(np.uint16) * 257])
def test_bands_join_without_a_seam(tmp_path, monkeypatch, stored):
    monkeypatch.setattr("edgebio.media.read._BAND_PIXELS", 1000)
    cv2.imwrite(str(tmp_path / "a.png"), stored)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), BGR if stored.ndim == 3 else GREY)


def heic(folder, pixels, quarter_turns):
    """One HEVC picture in the boxes of ISO/IEC 23008-12, since our library only reads them."""

    def box(kind, *parts):
        return struct.pack(">I", 8 + sum(map(len, parts))) + kind + b"".join(parts)

    with av.open(str(folder / "hevc.mp4"), "w") as out:
        stream = out.add_stream(
            "libx265", options={"crf": "4", "x265-params": "log-level=0:bframes=0"}
        )
        stream.height, stream.width = pixels.shape[:2]
        out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.copy(), "bgr24")) + stream.encode())
    with av.open(str(folder / "hevc.mp4")) as movie:
        settings, picture = movie.streams[0].codec_context.extradata, bytes(next(movie.demux()))
    start = box(b"ftyp", b"heic", bytes(4), b"mif1heic")
    properties = box(b"hvcC", settings), box(b"ispe", struct.pack(">3I", 0, *pixels.shape[1::-1]))
    meta = (
        box(b"hdlr", bytes(8), b"pict", bytes(13)),
        box(b"pitm", struct.pack(">IH", 0, 1)),
        box(b"iloc", struct.pack(">I5H2I", 0, 0x4400, 1, 1, 0, 1, len(start) + 8, len(picture))),
        box(b"iinf", struct.pack(">IH", 0, 1), box(b"infe", b"\2\0\0\0\0\1\0\0hvc1\0")),
        box(
            b"iprp",
            box(b"ipco", *properties, box(b"irot", bytes([quarter_turns]))),
            box(b"ipma", struct.pack(">2IH4B", 0, 1, 1, 3, 0x81, 2, 0x83)),
        ),
    )
    return start + box(b"mdat", picture) + box(b"meta", bytes(4), *meta)


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_a_phones_heic_is_upright_under_any_name(tmp_path, name):
    content = heic(tmp_path, np.rot90(BGR), 3)
    (tmp_path / name).write_bytes(content)
    assert np.abs(read_image(tmp_path / name) - BGR.astype(int)).mean() < 3
    (tmp_path / name).write_bytes(content[:-40])
    with pytest.raises(InputError, match=name):
        read_image(tmp_path / name)


def test_a_long_thin_picture_is_past_the_limit(tmp_path):
    Image.new("L", (2_000_000, 3)).save(tmp_path / "thin.png")
    with pytest.raises(InputError, match=r"thin\.png: 2000000x3 is past the limit"):
        read_image(tmp_path / "thin.png")
    with pytest.raises(InputError, match="past the limit"):
        Frame.of(np.zeros((2_000_000, 3), np.uint8))


def test_what_is_no_file_is_called_what_it_is(tmp_path):
    (tmp_path / "link.png").symlink_to("gone.png")
    os.mkfifo(tmp_path / "pipe.png")
    for name, cause in (("", "is a folder"), ("link.png", "link to gone"), ("pipe.png", "a pipe")):
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)


def test_a_deep_crop_keeps_its_precision(shared_data):
    path = next((shared_data / "veindeep-nir" / "p01_l").glob("*.png"))
    stored = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    assert len(np.unique(read_levels(path))) == len(np.unique(stored))


def test_a_png_named_jpg_is_still_read(tmp_path):
    RGB.save(tmp_path / "a.jpg", "PNG")
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), BGR)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tiff", ".ppm", ".webp", ".avif"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.5])
def test_empty_and_truncated_files_are_named(tmp_path, suffix, kept):
    path = tmp_path / f"broken{suffix}"
    RGB.save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="broken"):
        read_image(path)


@pytest.mark.parametrize("name", ["text.png", "text.mp4"])
def test_text_under_a_picture_name(tmp_path, name):
    (tmp_path / name).write_text("<html>not found</html>")
    with pytest.raises(InputError, match=name):
        read_image(tmp_path / name) if name.endswith("png") else list(read_video(tmp_path / name))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "huge.png"
    RGB.save(path)
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    content = path.read_bytes()
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="limit"):
        read_image(path)


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


@pytest.fixture
def video(tmp_path):
    """Fifty frames, each with its number written in a corner's brightness."""
    path = tmp_path / "clip ü.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (96, 128))
    for index in range(50):
        frame = BGR.copy()
        frame[:16, :16] = 5 * index
        writer.write(frame)
    writer.release()
    return path


def numbers(frames):
    return [round(frame[4:12, 4:12].mean() / 5) for frame in frames]


def test_a_long_video_is_sampled_evenly(video):
    assert numbers(read_video(video, 8)) == [0, 7, 14, 21, 28, 35, 42, 49]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", []),
        ("a.mpg", []),
        ("a.MOV", []),
        *((f"a.{suffix}", []) for suffix in ("ts", "m2ts", "wmv", "flv", "h264", "hevc")),
        ("interlaced.mts", ["-flags", "+ildct+ilme", "-c:v", "libx264"]),
        ("late.mkv", ["-output_ts_offset", "100"]),
        ("title.avi", ["-metadata", os.fsdecode(b"title=caf\xe9")]),
        *((f"sound.{s}", ["-f", "lavfi", "-i", "sine=d=6"]) for s in ("mkv", "webm", "mp4", "avi")),
        ("a.webm", ["-live", "1", "-deadline", "realtime"]),
        ("a.mkv", ["-vf", "setpts=N*N/100/TB+N/25/TB", "-fps_mode", "vfr"]),
    ],
)
def test_containers_with_wrong_or_missing_frame_counts(video, name, options):
    ffmpeg("-i", video, *options, video.with_name(name))
    assert len(list(read_video(video.with_name(name)))) == 50


def test_a_trimmed_video_is_not_taken_for_a_truncated_one(video):
    whole, trimmed = video.with_name("whole.mp4"), video.with_name("trimmed.mp4")
    ffmpeg("-i", video, whole)
    ffmpeg("-ss", "1", "-i", whole, "-c", "copy", trimmed)
    assert len(list(read_video(trimmed))) == 25


@pytest.mark.parametrize(
    "abcd",
    [(0, s, t, 0) for s in (1, -1) for t in (1, -1)]
    + [(-1, 0, 0, 1), (1, 0, 0, -1), (-1, 0, 0, -1)],
)
def test_every_turn_and_mirror_of_a_phone_video_is_as_ffmpeg_shows_it(video, abcd):
    tagged, shown = video.with_name("phone.mp4"), video.with_name("shown.png")
    ffmpeg("-i", video, "-frames:v", 2, "-crf", "10", tagged)
    content, (a, b, c, d) = bytearray(tagged.read_bytes()), (value << 16 for value in abcd)
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", a, b, 0, c, d)
    tagged.write_bytes(content)
    ffmpeg("-i", tagged, "-frames:v", 1, shown)
    assert np.abs(next(read_video(tagged)) - read_image(shown).astype(int)).mean() < 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("narrow.mp4", "-vf setsar=1,scale=48:128"),
        ("wide.mkv", "-vf setsar=1,scale=192:128"),
        ("narrow.ts", "-vf setsar=1,scale=64:128 -c:v libx264"),
        (
            "hd.mp4",
            "-vf eq=saturation=3 -pix_fmt yuv420p -colorspace bt709",
        ),
        ("hdr.mov", "-pix_fmt yuv420p10le -color_trc arib-std-b67 -color_primaries bt2020"),
    ],
)
def test_pixels_of_any_shape_and_coding_give_the_same_picture(video, name, options):
    ffmpeg("-i", video, "-crf", "10", *options.split(), video.with_name(name))
    coded, shown = video.with_name(name), video.with_name("shown.png")
    ffmpeg("-i", coded, "-s", "96x128", "-frames:v", 1, "-pix_fmt", "rgb24", shown)
    assert np.abs(next(read_video(coded)) - read_image(shown).astype(int)).mean() < 2


def test_a_recording_that_starts_between_key_frames(video):
    ffmpeg("-i", video, "-c:v", "libx264", "-g", 10, "-bf", 0, recording := video.with_name("a.ts"))
    content = recording.read_bytes()
    recording.write_bytes(content[len(content) // 188 // 10 * 188 :])
    assert numbers(read_video(recording)) == pytest.approx(range(10, 50), abs=1)


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".mp4"])
def test_a_truncated_video_is_named(video, suffix):
    cut = video.with_name(f"cut ü{suffix}")
    ffmpeg("-i", video, "-c", "copy", "-movflags", "faststart", cut)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    with pytest.raises(InputError, match=r"cut ü.*cut short"):
        list(read_video(cut))


def test_a_later_frame_is_held_to_the_limit_by_the_decoder(video, monkeypatch):
    monkeypatch.setattr("edgebio.media.video._DECODING", {"max_pixels": "50000"})
    small, large = video.with_name("small.h264"), video.with_name("large.h264")
    ffmpeg("-i", video, small)
    ffmpeg("-i", video, "-s", "320x320", "-frames:v", 1, large)
    small.write_bytes(small.read_bytes() + large.read_bytes())
    with pytest.raises(InputError, match="past the limit"):
        list(read_video(small))


def test_a_playlist_or_a_sound_is_no_video(video):
    video.with_name("list.mp4").write_text("ffconcat version 1.0\nfile other.avi\n")
    shutil.copy(video, video.with_name("other.avi"))
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", video.with_name("sound.mp4"))
    for name in ("list.mp4", "sound.mp4"):
        with pytest.raises(InputError, match=name):
            list(read_video(video.with_name(name)))


def test_too_many_frames_are_refused_before_the_first(video, monkeypatch):
    monkeypatch.setattr("edgebio.media.video.MAX_VIDEO_FRAMES", 20)
    with pytest.raises(InputError, match="limit"):
        next(read_video(video))


@pytest.mark.parametrize("kind", ["RGBA", "LA", "palette", "16 bits", "webp"])
def test_what_was_erased_to_transparency_is_not_read(tmp_path, kind):
    noise = np.random.default_rng(0).integers(0, 200, (32, 32, 4), np.uint8)
    noise[:16, :, 3], noise[16:, :, 3] = 0, 255
    path = tmp_path / ("a.webp" if kind == "webp" else "a.png")
    if kind == "16 bits":
        cv2.imwrite(str(path), noise.astype(np.uint16) * 257)
    elif kind == "palette":
        image = Image.fromarray(noise[..., 0] % 8 + noise[..., 3] // 255 * np.uint8(8))
        image.putpalette(noise[20:22, :, :3].tobytes()[:48])
        image.save(path, transparency=bytes(8))
    else:
        Image.fromarray(noise).convert("LA" if kind == "LA" else "RGBA").save(
            path, lossless=True, exact=True
        )
    found = read_image(path)
    assert np.ptp(found[:16]) == 0 and found[16:].std() > 20
