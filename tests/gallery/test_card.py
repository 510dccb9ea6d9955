import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebio.errors import InputError
from edgebio.gallery.card import Card, read_cards


def bits(card, length):
    return "".join(f"{byte:08b}" for byte in card.wiegand(length))


def test_published_vectors():
    assert bits(Card(0xD4, 0x1B81), 26) == "11101010000011011100000010" + "000000"
    assert bits(Card(0x89D4, 0x1B81), 34) == "1100010011101010000011011100000011" + "000000"


@given(st.integers(0, 65535), st.integers(0, 65535), st.sampled_from([26, 34]))
def test_parity_and_payload(facility, number, length):
    facility %= 2 ** (length - 18)
    frame = bits(Card(facility, number), length)[:length]
    assert frame[: length // 2].count("1") % 2 == 0
    assert frame[length // 2 :].count("1") % 2 == 1
    assert divmod(int(frame[1:-1], 2), 65536) == (facility, number)


def test_a_wide_facility_is_never_cut_into_someone_elses():
    with pytest.raises(InputError, match="--wiegand 34"):
        Card(256, 1).wiegand(26)


@pytest.mark.parametrize("text", ["", "12", "1:2:3", "-1:2", "1:65536", "a:b", "1:" + "9" * 5000])
def test_bad_cards(text):
    with pytest.raises(InputError):
        Card.parse(text)


def test_a_list_from_a_spreadsheet(tmp_path):
    path = tmp_path / "cards.csv"
    path.write_bytes(
        'Number;Name;Facility\r\n007;"Zoë; B";12\r\n;No card;\r\n\r\n'.encode("utf-8-sig")
    )
    assert read_cards(path) == {"Zoë; B": Card(12, 7)}
    for text, problem in (("a,b\n", "columns"), ("name,facility,number\nA,1,2\nA,1,3", "line 3")):
        path.write_text(text)
        with pytest.raises(InputError, match=problem):
            read_cards(path)


def test_a_list_with_a_title_and_whole_numbers_as_floats(tmp_path):
    (tmp_path / "cards.csv").write_text("Staff\n\nName,Facility,Number\nAda,12.0,3450.0\nBob,,\n")
    assert read_cards(tmp_path / "cards.csv") == {"Ada": Card(12, 3450)}
