import shutil

import pytest

from edgebio.hardware.jetson import Board, total_w
from tests.hardware.boards import BOARDS, write_board


@pytest.mark.parametrize(
    ("name", "l4t", "mode", "gpu", "rails", "watts"),
    [
        ("orin-nano", "36.4.3", "MAXN_SUPER", 1020, 3, 8),
        ("agx-orin", "36.4.0", "MODE_30W", 612, 4, 17),
        ("thor", "38.2.1", "120W", 1386, 4, 42),
    ],
)
def test_each_board_is_read(tmp_path, name, l4t, mode, gpu, rails, watts):
    board = Board.find(write_board(tmp_path, name))
    assert (board.model, board.l4t, board.power_mode()) == (BOARDS[name]["model"], l4t, mode)
    assert board.clocks_mhz() == {"gpu": gpu, "cpu": 1728}
    assert board.temperatures_c() == {"cpu": 48.5}
    assert len(board.rails_w()) == rails
    assert total_w(board.rails_w()) == pytest.approx(watts)


def test_thor_without_its_input_monitor_adds_the_rails(tmp_path):
    shutil.rmtree(write_board(tmp_path, "thor") / "sys/bus/i2c/drivers/ina238")
    assert total_w(Board.find(tmp_path).rails_w()) == pytest.approx(36)


def test_absent_readings_are_absent_and_not_zero(tmp_path):
    write_board(tmp_path, "orin-nano")
    for folder in ("sys", "var", "etc"):
        shutil.rmtree(tmp_path / folder)
    board = Board.find(tmp_path)
    assert (board.l4t, board.power_mode(), total_w(board.rails_w())) == (None, None, None)
    assert board.clocks_mhz() == board.temperatures_c() == {}


def test_another_machine_is_no_jetson(tmp_path):
    assert Board.find(tmp_path) is None
    (tmp_path / "proc/device-tree").mkdir(parents=True)
    (tmp_path / "proc/device-tree/model").write_text("Raspberry Pi 5 Model B\0")
    assert Board.find(tmp_path) is None
