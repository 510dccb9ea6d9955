import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebio.errors import InputError
from edgebio.gallery.card import LAYOUTS, Card, cards_of, find_cards, read_cards


def bits(card, length):
    return "".join(f"{byte:08b}" for byte in card.wiegand(length))


def test_published_vectors():
    assert bits(Card(0xD4, 0x1B81), 26) == "11101010000011011100000010" + "000000"
    assert bits(Card(0x89D4, 0x1B81), 34) == "1100010011101010000011011100000011" + "000000"


def test_corporate_1000_vectors():
    """From github.com/jkramarz/TheTick/pull/20 and RfidResearchGroup/proxmark3/issues/1791."""
    assert int(bits(Card(1337, 2137), 35)[:35], 2) == 0x4A72010B3
    # That thread's frame holds 12345 twice, and not the numbers in its text.
    assert Card(12345, 12345).wiegand(48).hex() == "803039006072"


# For each parity bit, the bits of the frame that it covers, itself included, and whether their
# count is odd. The masks are those of Proxmark3's client/src/wiegand_formats.c.
PARITIES = {
    35: [(0x3_B6DB6DB6, 0), (0x3_6DB6DB6D, 1), (0x7_FFFFFFFF, 1)],
    37: [(0x1F_FFFC0000, 0), (0x0_0007FFFF, 1)],
    48: [(0x5B6D_B6DB6DB6, 0), (0x36DB_6DB6DB6D, 1), (0xFFFF_FFFFFFFF, 1)],
}


@given(st.integers(0, 2**45), st.sampled_from([(35, 12, 20), (37, 16, 19), (48, 22, 23)]))
def test_wide_formats(payload, layout):
    length, facility, number = layout
    card = Card(*divmod(payload % 2 ** (facility + number), 2**number))
    frame = int(bits(card, length)[:length], 2)
    assert divmod((frame >> 1) % 2 ** (facility + number), 2**number) == (
        card.facility,
        card.number,
    )
    assert [(mask, (frame & mask).bit_count() % 2) for mask, _ in PARITIES[length]] == PARITIES[
        length
    ]
    assert Card.parse(str(card)) == card


def test_raw_identifiers_keep_their_length_and_fit_no_other_format():
    card = Card.parse("0x00a2b3c4")
    assert (str(card), card.wiegand("raw")) == ("raw:00A2B3C4", b"\0\xa2\xb3\xc4")
    assert card == Card.parse("raw:00:A2:B3:C4") != Card.parse("raw:A2B3C4")
    for length in LAYOUTS:
        with pytest.raises(InputError, match="--wiegand raw"):
            card.wiegand(length)
    for length in (26, 34, 37, "raw"):
        with pytest.raises(InputError, match="--wiegand 35"):
            Card.parse("1234:567890").wiegand(length)


def test_a_list_of_wide_and_raw_cards_in_any_letter_case(tmp_path):
    expected = {"Ada": Card(1234, 567890), "Bob": Card(raw=bytes(range(10)))}
    for text in (
        "name,facility,number,raw\nAda,1234,567890\nBob,,,0x00010203040506070809\n",
        "Name;Card\nAda;1234:567890\nBob;raw:00010203040506070809\nCy;\n",
    ):
        (tmp_path / "Cards.CSV").write_text(text)
        assert read_cards(find_cards(tmp_path)) == expected
    (tmp_path / "cards.csv").touch()
    with pytest.raises(InputError, match="Keep one"):
        find_cards(tmp_path)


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


@pytest.mark.parametrize(
    "text",
    [
        "",
        "12",
        "1:2:3",
        "-1:2",
        "1:8388608",
        "4194304:1",
        "raw:",
        "raw:123",
        "0x" + "00" * 11,
        "raw:1.2E+13",
        "a:b",
        "1:" + "9" * 5000,
    ],
)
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


def test_a_list_finds_its_people_however_a_spreadsheet_spelled_them(tmp_path):
    def cards(*rows):
        (tmp_path / "cards.csv").write_text("\n".join(["name;facility;number", *rows]))
        return cards_of(tmp_path, ["Zoë O'Neil", "Bob", "BOB"])

    assert cards("zoë\xa0O\u2019Neil;12,0;7,041", "BOB;1;1.234.567") == {
        "Zoë O'Neil": Card(12, 7041),
        "BOB": Card(1, 1234567),
    }
    for row, cause in (
        ("bob;1;2", "Write Bob or BOB"),
        ("Total;1;2", "Total, who has no samples"),
        (";1;2", "line 2: card 1:2 has no name"),
        ("Bob;1;7.000", "line 2: the number is '7.000'"),
        ("Bob;1;1.23E+06", "plain digits"),
    ):
        with pytest.raises(InputError, match=cause):
            cards(row)
