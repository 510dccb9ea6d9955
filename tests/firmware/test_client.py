import os
import queue
import random
import shutil
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.access import kit

FIRMWARE = Path(__file__).parents[2] / "firmware"
SOURCE, READER = FIRMWARE / "src/edgebio.c", FIRMWARE / "examples/reader.c"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run(tool, *arguments, **options):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    done = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(compiler, out, *arguments):
    run(compiler, *STRICT, "-I", FIRMWARE / "include", SOURCE, *arguments, "-o", out)
    return out


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    out = tmp_path_factory.mktemp("harness") / "harness"
    return build("gcc", out, Path(__file__).with_name("harness.c"), *SANITIZED)


@pytest.fixture(params=["this", "the released"])
def reader(request, tmp_path):
    if request.param == "this":
        return build("gcc", tmp_path / "reader", READER, *SANITIZED)
    for file in ("include/edgebio.h", "src/edgebio.c", "examples/reader.c"):
        shown = subprocess.run(
            ["git", "show", f"688b6e9:./{file}"], cwd=FIRMWARE, capture_output=True
        )
        if shown.returncode:
            pytest.skip("needs the repository's history")
        (tmp_path / Path(file).name).write_bytes(shown.stdout)
    run("gcc", *SANITIZED, "-I.", "edgebio.c", "reader.c", "-o", "reader", cwd=tmp_path)
    return tmp_path / "reader"


def test_from_the_c_example_through_the_service_to_the_panel(
    reader, bundle, people, tmp_path, run_folder
):
    pytest.importorskip("osdp")
    from tests.service.bus import control_panel, key_file, next_bits

    path = run_folder / "door.sock"

    def frame(person, number, suffix="ppm"):
        pixels, eyes = kit.face(people, person, f"{number}.png")
        file = tmp_path / f"{person}-{number}.{suffix}"
        cv2.imwrite(str(file), pixels if suffix == "ppm" else pixels[..., 1])
        return f"{file}@{','.join(map(str, eyes))}"

    def ask(*arguments):
        done = subprocess.run([reader, path, *arguments], capture_output=True, text=True)
        assert not done.stderr
        return done.returncode, done.stdout.split(" (")[0].strip()

    assert ask("ping") == (1, "no service")
    with control_panel() as (control, wire):
        options = "--osdp", wire.port, "--osdp-key", key_file(tmp_path)
        with kit.served(bundle, tmp_path / "people.db", path, *options) as service:
            control.start()
            stills = [frame(kit.ADA, number) for number in range(1, 5)]
            assert ask("enroll", "Ada", "212:7041", *stills) == (0, "done")
            assert "the panel is online\n" in service.stderr
            assert ask("ping") == (0, "done")
            assert ask("verify", "212:7041", frame(kit.STRANGER, 5)) == (1, "no match")
            assert next_bits(control, 0.3) is None
            assert ask("verify", "212:7041", frame(kit.ADA, 5, "pgm")) == (0, "accepted: Ada")
            assert next_bits(control) == "11101010000011011100000010"
            assert ask("identify", stills[0])[1].startswith("forbidden")
            assert ask("remove", "Ada") == (0, "done")
            assert ask("verify", "212:7041", stills[0]) == (1, "not enrolled")
            assert next_bits(control, 0.3) is None
        assert service.returncode == 0


def test_events_drive_a_display_and_a_relay(door, serve, camera, footage, tmp_path, run_folder):
    program = build("gcc", tmp_path / "entrance", FIRMWARE / "examples/entrance.c", *SANITIZED)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    lines = queue.SimpleQueue()

    def until(wanted, typed=None):
        if typed:
            process.stdin.write(f"{typed}\n")
        seen = [lines.get(timeout=60)]
        while not seen[-1].startswith(wanted):
            seen.append(lines.get(timeout=60))
        return "".join(seen)

    with subprocess.Popen([program, run_folder / "door.sock"], **pipes) as process:
        threading.Thread(target=lambda: list(map(lines.put, process.stdout)), daemon=True).start()
        try:
            until("display: out of service")
            service, _ = serve(camera=camera(footage))
            until("display: hello")
            assert "ready; 2 of 100000 people; camera 1" in until("status", "status")
            assert "relay" not in until("display: no match", kit.BOBS_CARD)
            for card in ("1234:567890", "raw:00010203040506070809"):
                door.gallery.set_card("Ada", kit.Card.parse(card))
                shown = until("relay: open", card)
                assert "face: " in shown and "welcome, Ada" in shown
            until("relay: shut")
            until("display: not enrolled", "raw:000102030405060708")
            until("display: bad argument", "1:99999999")
            service.camera.close()
            assert "relay" not in until("display: cancelled", "raw:00010203040506070809\ncancel")
        finally:
            process.stdin.close()
            assert process.wait(60) == 0


def test_no_message_upsets_the_parsers(tmp_path):
    fuzzer = tmp_path / "fuzz"
    run(
        "gcc",
        *STRICT,
        *SANITIZED,
        "-I",
        FIRMWARE / "include",
        Path(__file__).with_name("fuzz.c"),
        "-o",
        fuzzer,
    )
    parsed, accepted, refused = map(int, run(fuzzer, 20_000).split()[::2])
    assert min(parsed, accepted, refused) > 100


def reply(request, status=165, card=(1, 2), name=b"Ada", size=3):
    head = b"EBIO\x01" + bytes([status, 1 | kit.WIDE, 0]) + request[8:12]
    return head + struct.pack("<HHHf", *card, size, 0.9) + kit.wide_card(kit.Card(*card)) + name


@contextmanager
def mock_service(harness, path, timeout_ms):
    """Yields `attempt(answer)`: the client's result when `answer(request)` is sent back."""
    pixels = (np.arange(480 * 1984) % 251).astype(np.uint8).reshape(480, -1)[:, :1920]
    frame = pixels.reshape(480, 640, 3).copy(), (1, 2, 3, 4.5)
    expected = b"".join(kit.request(kit.VERIFY, frame, card=kit.Card(1, 2), flags=kit.WIDE))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        socket.socket(socket.AF_UNIX) as server,
        subprocess.Popen([harness, path, str(timeout_ms)], **pipes) as process,
    ):

        def attempt(answer, read=True):
            process.stdin.write("\n")
            with server.accept()[0] as connection, connection.makefile("rb") as stream:
                if read:
                    request = stream.read(len(expected))
                    assert request[:8] + request[12:] == expected[:8] + expected[12:]
                if answer:
                    connection.sendall(answer(request) if read else b"")
                    connection.shutdown(socket.SHUT_RDWR)
                return process.stdout.readline().strip()

        process.stdin.write("\n")
        assert process.stdout.readline() == "0 no service/0\n"
        server.bind(str(path))
        server.listen()
        server.settimeout(60)
        yield attempt
    assert process.returncode == 0


def test_only_a_whole_answer_to_this_request_opens(harness, run_folder):
    with mock_service(harness, run_folder / "mock.sock", 60_000) as attempt:
        assert attempt(reply) == "1 match/3"
        assert attempt(lambda r: reply(r, name=b"n" * 800, size=800)) == "1 match/800"
        assert attempt(lambda r: reply(r, name=b"n" * 801, size=801)) == "0 bad reply/0"
        assert attempt(lambda r: reply(bytes(12))) == "0 bad reply/0"
        assert attempt(lambda r: reply(r, card=(1, 3))) == "0 bad reply/0"
        assert attempt(lambda r: reply(r, status=64)) == "0 bad reply/0"
        assert attempt(lambda r: reply(r, status=200)) == "0 denied/3"
        assert attempt(reply, read=False) == "0 no service/0", "and no SIGPIPE"
        rng = random.Random(0)
        for at in range(44):
            assert attempt(lambda r, at=at: reply(r)[:at]) == "0 no service/0"
            garbled = attempt(lambda r, at=at: reply(r)[: min(at, 15)] + rng.randbytes(1200))
            assert garbled.startswith("0")


def test_a_stuck_service_times_out(harness, run_folder):
    with mock_service(harness, run_folder / "mock.sock", 1000) as attempt:
        assert attempt(None, read=False) == "0 timeout/0"
        assert attempt(None) == "0 timeout/0"


def test_it_cross_compiles_and_calls_nothing_that_allocates_or_aborts(tmp_path):
    reader = build("aarch64-linux-gnu-gcc", tmp_path / "reader", READER, "-O2")
    assert reader.read_bytes()[18] == 183, "the ELF machine number of AArch64"
    flags = "-c", "-fno-stack-protector", "-U_FORTIFY_SOURCE"
    needed = set(run("nm", "-u", build("gcc", tmp_path / "edgebio.o", *flags)).split()) - {"U"}
    allowed = "clock_gettime close connect poll recv sendmsg setsockopt socket __errno_location"
    assert needed <= {*allowed.split(), "memcmp", "memcpy", "memset", "strlen", "strnlen"}


def test_cmake_and_pkg_config(tmp_path):
    run("cmake", "-S", FIRMWARE, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    run("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "usr")
    env = os.environ | {"PKG_CONFIG_PATH": str(next(tmp_path.glob("usr/**/pkgconfig")))}
    flags = run("pkg-config", "--cflags", "--libs", "edgebio", env=env).split()
    (main := tmp_path / "main.cpp").write_text(
        "#include <edgebio.h>\nint main() { return *edgebio_status_name(EDGEBIO_MATCH) != 'm'; }"
    )
    run("g++", main, *flags, "-o", tmp_path / "main")
    assert run(tmp_path / "main") == ""
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user CXX)\n"
        "find_package(edgebio 0.1 REQUIRED)\nadd_executable(main main.cpp)\n"
        "target_link_libraries(main edgebio::edgebio)\n"
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "user", f"-DCMAKE_PREFIX_PATH={tmp_path}/usr")
    run("cmake", "--build", tmp_path / "user")


def unit_settings(name):
    lines = (FIRMWARE / name).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if line[:1].isupper())


def test_the_template_differs_only_in_what_names_a_reader():
    plain, template = map(unit_settings, ("edgebio.service", "edgebio@.service"))
    differences = {key for key, _ in plain.items() ^ template.items()} - {"After"}
    assert differences == {"Description", "EnvironmentFile", "RuntimeDirectory"}


@pytest.mark.parametrize("name", ["edgebio.service", "edgebio@.service"])
def test_the_unit_is_valid_hardened_and_reaches_devices(tmp_path, name):
    text, settings = (FIRMWARE / name).read_text(), unit_settings(name)
    assert {"video", "render"} <= set(settings["SupplementaryGroups"].split())
    assert not {"PrivateDevices", "ProtectClock", "DevicePolicy"} & set(settings)
    (unit := tmp_path / name.replace("@", "@lobby")).write_text(
        text.replace("/opt/edgebio/venv/bin/edgebio", "/bin/true")
    )
    run("systemd-analyze", "verify", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
