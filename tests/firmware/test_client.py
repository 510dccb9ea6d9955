import os
import random
import shutil
import socket
import struct
import subprocess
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


def test_from_the_c_example_through_the_service_to_the_panel(bundle, people, tmp_path, run_folder):
    pytest.importorskip("osdp")
    from tests.service.bus import control_panel, key_file, next_bits

    reader, path = build("gcc", tmp_path / "reader", READER, *SANITIZED), run_folder / "door.sock"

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
            assert service.stderr.readline() == "the panel is online\n"
            assert ask("verify", "212:7041", frame(kit.STRANGER, 5)) == (1, "no match")
            assert next_bits(control, 0.3) is None
            assert ask("verify", "212:7041", frame(kit.ADA, 5, "pgm")) == (0, "accepted: Ada")
            assert next_bits(control) == "11101010000011011100000010"
            assert ask("identify", stills[0])[1].startswith("forbidden")
            assert ask("remove", "Ada") == (0, "done")
            assert ask("verify", "212:7041", stills[0]) == (1, "not enrolled")
            assert next_bits(control, 0.3) is None
        assert service.returncode == 0


def reply(request, status=165, card=(1, 2), name=b"Ada", size=3):
    head = b"EBIO\x01" + bytes([status, 1, 0]) + request[8:12]
    return head + struct.pack("<HHHf", *card, size, 0.9) + name


@contextmanager
def mock_service(harness, path, timeout_ms):
    """Yields `attempt(answer)`: the client's result when `answer(request)` is sent back."""
    pixels = (np.arange(480 * 1984) % 251).astype(np.uint8).reshape(480, -1)[:, :1920]
    frame = pixels.reshape(480, 640, 3).copy(), (1, 2, 3, 4.5)
    expected = b"".join(kit.request(kit.VERIFY, frame, card=kit.Card(1, 2)))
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
        for at in range(25):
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


def test_the_unit_is_valid_hardened_and_reaches_devices(tmp_path):
    text = (FIRMWARE / "edgebio.service").read_text()
    settings = dict(line.split("=", 1) for line in text.splitlines() if line[:1].isupper())
    assert {"video", "render"} <= set(settings["SupplementaryGroups"].split())
    assert not {"PrivateDevices", "ProtectClock", "DevicePolicy"} & set(settings)
    (unit := tmp_path / "edgebio.service").write_text(
        text.replace("/opt/edgebio/venv/bin/edgebio", "/bin/true")
    )
    run("systemd-analyze", "verify", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
