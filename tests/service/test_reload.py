import signal

from edgebio.access.door import Door
from edgebio.gallery import admin
from edgebio.service.protocol import Status
from tests.access import kit
from tests.access.kit import ADA, CARD, VERIFY, face


def test_sighup_takes_up_a_good_bundle_and_only_that(
    door, bundle, periocular_bundle, people, tmp_path, run_folder
):
    new, ada = kit.calibrated(periocular_bundle, tmp_path / "new"), face(people, ADA)
    (link := tmp_path / "current").symlink_to(bundle)
    path = run_folder / "door.sock"

    def reload(target):
        link.unlink()
        link.symlink_to(target)
        service.send_signal(signal.SIGHUP)
        return next(line for line in service.stderr if "reloaded" in line)

    with (
        kit.served(link, door.gallery.path, path, "--reader", "Lobby") as service,
        kit.Client(path) as client,
    ):
        old_score = client.ask(VERIFY, ada, card=CARD).score
        assert "another model" in reload(new)
        assert "not a bundle" in reload(tmp_path)
        with Door.open(new, door.gallery.path) as other:
            other.enroll("Ada", people / ADA / "clip")
            new_score = other.verify(CARD, *ada).score
        kit.break_self_test(broken := kit.calibrated(new, tmp_path / "broken"))
        assert reload(broken).startswith("not reloaded: self-test failed")
        assert client.ask(VERIFY, ada, card=CARD).score == old_score

        # A request that spans the change ends under the model that it began with.
        parts = kit.request(VERIFY, ada, ada, card=CARD)
        client.send(parts[:3])
        with kit.Client(path) as second:
            second.ask(kit.PING)
            assert reload(new).startswith("reloaded")
            assert abs(second.ask(VERIFY, ada, card=CARD).score - new_score) < 1e-5
        client.send(parts[3:])
        assert kit.read_answer(client.stream).score == old_score

        kit.set_thresholds(new, kit.calibration((0.99999, 1e-3)))
        reload(new)
        assert client.ask(VERIFY, ada, card=CARD).status == Status.NO_MATCH
    events = admin.read_log(door.gallery)
    assert [e.reason for e in events if e.action == "reload"] == ["failed"] * 3 + [None] * 2
    assert (events[-1].reader, events[-1].threshold, service.returncode) == ("Lobby", 0.99999, 0)
