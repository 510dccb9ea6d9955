import unicodedata
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from edgebio import Eyes, InputError
from edgebio.media import samples
from edgebio.media.eyes_csv import read_eyes_csv
from edgebio.media.samples import list_samples, open_sample
from edgebio.recognition.crops import crop_sample
from edgebio.vision.face_input import FaceInput, Region

HEADER = "path,left_x,left_y,right_x,right_y"
CLEAN = f"{HEADER}\nZoë B/1.png,982.5,316,1089.5,312\n"
EYES = Eyes(982.5, 316, 1089.5, 312)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")


def test_layout_order_and_litter(tmp_path):
    touch(tmp_path, "b/10.JPG", "b/2.png", "b/v.MOV", "b/x_forehead.png", "b/x_Periocular.bmp")
    touch(tmp_path, "a/c/frame10.png", "a/c/frame2.png", "a/c/._frame1.png", "a/c/Thumbs.db")
    touch(tmp_path, "b/.DS_Store", "b/._2.png", "b/Thumbs.db", "__MACOSX/b/2.png", "README.txt")
    found = [(s.person, s.kind, [file.name for file in s.files]) for s in list_samples(tmp_path)]
    assert found == [
        ("a", "frames", ["frame2.png", "frame10.png"]),
        ("b", "image", ["2.png"]),
        ("b", "image", ["10.JPG"]),
        ("b", "video", ["v.MOV"]),
        ("b", "cut", ["x_forehead.png", "x_Periocular.bmp"]),
    ]


def test_a_folder_with_no_people_says_what_is_expected(tmp_path):
    touch(tmp_path, "notes.txt")
    with pytest.raises(InputError, match="sub-folder"):
        list_samples(tmp_path)


def listed(data):
    return [(s.person, s.kind, str(s.path.relative_to(data))) for s in list_samples(data)]


def test_a_flat_folder_names_each_person_by_their_file(tmp_path, caplog):
    touch(tmp_path, "Ada.jpg", "Ada.mp4", "B. Bob.HEIC", "Cy_forehead.png", "Cy_periocular.png")
    touch(tmp_path, "Cards.csv", "Dee.psd")
    assert listed(tmp_path) == [
        ("Ada", "image", "Ada.jpg"),
        ("Ada", "video", "Ada.mp4"),
        ("B. Bob", "image", "B. Bob.HEIC"),
        ("Cy", "cut", "Cy_forehead.png"),
    ]
    assert caplog.messages == [f"Not read: {tmp_path}/Dee.psd"]


def test_whoever_gives_no_sample_is_named(tmp_path, caplog):
    touch(tmp_path, "Ada/1.jpg", "Ada.jpg", "Bob/.DS_Store", "party.jpg")
    (tmp_path / "Cy").symlink_to("unmounted")
    assert listed(tmp_path) == [("Ada", "image", "Ada/1.jpg"), ("Ada", "image", "Ada.jpg")]
    assert [message.removeprefix(f"Left out {tmp_path}/") for message in caplog.messages] == [
        "Bob: the folder is empty",
        "Cy: a link to unmounted, which is missing",
        f"party.jpg: lies beside the people's folders. Move it into {tmp_path}/party",
    ]


def test_videos_and_folders_inside_a_sub_folder_are_samples(tmp_path, caplog):
    touch(tmp_path, "a/day/1.png", "a/day/v.ts", "a/day/2.dng", "a/films/may/w.mp4", "b/1.png")
    (tmp_path / "a/day/loop").symlink_to(tmp_path)
    assert listed(tmp_path)[:-1] == [
        ("a", "frames", "a/day"),
        ("a", "video", "a/day/v.ts"),
        ("a", "video", "a/films/may/w.mp4"),
    ]
    assert "2.dng" in caplog.text and "loop" in caplog.text
    caplog.clear()
    assert len(open_sample(tmp_path / "a/day").files) == 1
    assert "v.ts" in caplog.text


def test_each_folder_is_listed_a_fixed_number_of_times(tmp_path, monkeypatch):
    names = [f"a/{n}.png" for n in range(50)]
    touch(
        tmp_path, *names, *(f"a/{n}_{r}.png" for n in range(50) for r in ("forehead", "periocular"))
    )
    (tmp_path / "eyes.csv").write_text(
        "\n".join([HEADER, *(f"{n.upper()},1,2,3,4" for n in names)])
    )
    glob = Mock(wraps=Path.glob)
    monkeypatch.setattr(Path, "glob", lambda *arguments: glob(*arguments))
    monkeypatch.setattr(samples, "cut_region", regions := Mock(wraps=samples.cut_region))
    assert sum(len(sample.eyes) for sample in list_samples(tmp_path)) == 50
    assert glob.call_count == 2
    assert regions.call_count < 5 * 150


@pytest.mark.parametrize(
    "unrelated", [b"colour,count\nblue,3", f"{HEADER}\nx/1.png,1,2,3,4".encode(), bytes(range(256))]
)
def test_an_unrelated_list_above_a_picture_does_not_count(tmp_path, unrelated):
    touch(tmp_path, "data/a/1.png")
    (tmp_path / "eyes.csv").write_bytes(unrelated)
    assert not open_sample(tmp_path / "data/a/1.png").eyes
    (tmp_path / "data/eyes.csv").write_text(f"{HEADER}\n./A/1.png,1,2,3,4\nb/1.png,x,2,3,4")
    assert [*open_sample(tmp_path / "data/a/1.png").eyes.values()] == [Eyes(1, 2, 3, 4)]
    (tmp_path / "data/eyes.csv").write_text("file,x,y\na/1.png,1,2")
    with pytest.raises(InputError, match="no header"):
        open_sample(tmp_path / "data/a/1.png")


def test_a_single_file_finds_its_eye_points(tmp_path, monkeypatch):
    touch(tmp_path, "Zoë B/1.png")
    (tmp_path / "eyes.csv").write_text(CLEAN)
    monkeypatch.chdir(tmp_path / "Zoë B")
    sample = open_sample(type(tmp_path)("1.png"))
    assert (sample.person, list(sample.eyes.values())) == ("Zoë B", [EYES])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace(",", ", ").encode(),
        CLEAN.replace(",", ";").replace(".5", ",5").encode(),
        CLEAN.replace(",", ";").replace(".5", ",5").replace("1089", "1.089").encode(),
        CLEAN.replace("1089.5", '"1,089.50"').encode(),
        CLEAN.replace(" ", "\xa0").encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("Zoë", "./Zoë").encode(),
        CLEAN.replace("1.png", "1.PNG").encode(),
        CLEAN.replace(HEADER, "Path,Left X,Left Y,Right X,Right Y").encode(),
        unicodedata.normalize("NFD", CLEAN).encode(),
        f"sep=,\nEye points\n\n{CLEAN},,,,\n\n".encode(),
        f"{CLEAN}{CLEAN}".encode(),
        "note,right_y,right_x,left_y,left_x,path\nok,312,1089.5,316,982.5,Zoë B/1.png".encode(),
    ],
)
def test_eyes_csv_as_spreadsheets_save_it(tmp_path, content):
    touch(tmp_path, "Zoë B/1.png")
    (tmp_path / "eyes.csv").write_bytes(content)
    assert read_eyes_csv(tmp_path) == {tmp_path / "Zoë B/1.png": EYES}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2", "no header"),
        (f'{HEADER}\na/1.png,982,316,"1,089",312', "line 2: 1,089 is ambiguous"),
        (f"{HEADER}\na/1.png,982,5,316,1089,312", "line 2: more cells"),
        (f"{HEADER}\na/1.png,982,,1089,312", "line 2: '' is not a number"),
        (f"{HEADER}\na/1.png,NaN,2,3,4", "line 2: 'NaN' is not a number"),
        (f"{HEADER}\na/1.png,1,2,3,4\na/1.png,1,2,3,5", "line 3.*twice"),
        (f"{HEADER}\nelsewhere/1.png,1,2,3,4", "line 2 names 'elsewhere/1.png'"),
    ],
)
def test_eyes_csv_faults_name_their_line(tmp_path, content, cause):
    touch(tmp_path, "a/1.png")
    (tmp_path / "eyes.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_eyes_csv(tmp_path)


def test_ready_cut_pairs(tmp_path):
    settings = FaceInput((Region("forehead", 1, 1, 0), Region("periocular", 1, 1, 0)), 16, 16)
    crops = np.random.default_rng(0).integers(256, size=(2, 16, 16), dtype=np.uint8)
    cv2.imwrite(str(tmp_path / "a_periocular.png"), crops[1])
    with pytest.raises(InputError, match="NAME_forehead"):
        crop_sample(open_sample(tmp_path / "a_periocular.png"), settings, None)
    cv2.imwrite(str(tmp_path / "a_forehead.png"), crops[0])
    found = crop_sample(open_sample(tmp_path / "a_periocular.png"), settings, None)
    np.testing.assert_array_equal(found[0], crops)
