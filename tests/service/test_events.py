import threading
from contextlib import ExitStack
from time import monotonic

import cv2
import pytest

from edgebio.access.decision import Decision
from edgebio.service.events import MAX_SUBSCRIBERS
from edgebio.service.listener import MAX_CLIENTS
from edgebio.service.protocol import Status
from tests.access import kit
from tests.access.kit import ADA, CARD, DECISION, FACE, HINT, SUBSCRIBE, VERIFY, face


@pytest.fixture
def connect(run_folder):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(kit.Client(run_folder / "door.sock"))


def subscribed(client):
    assert client.ask(SUBSCRIBE, number=5).status == Status.DONE
    return client


def until_decision(subscriber):
    events = [kit.read_answer(subscriber.stream)]
    while events[-1].event[0] != DECISION:
        events.append(kit.read_answer(subscriber.stream))
    assert {(event.number, event.score) for event in events} == {(5, 0)}
    return events


def test_boxes_hints_and_the_decision(serve, connect, people):
    _, client = serve()
    subscriber, (pixels, eyes) = subscribed(connect()), face(people, ADA)
    far = pixels[::8, ::8].copy(), [value / 8 for value in eyes]
    dark, blurred = (pixels // 32, eyes), (cv2.GaussianBlur(pixels, (0, 0), 9), eyes)
    start = monotonic()
    assert client.ask(VERIFY, far, dark, dark, blurred, (pixels, eyes), card=CARD).score > 0
    *before, decision = until_decision(subscriber)
    assert [e.event[1] for e in before if e.event[0] == HINT] == [1, 2, 3, 0]
    boxes = [e.event[4:] for e in before if e.event[0] == FACE]
    left, top, width, height, *size = boxes[-1]
    assert (len(boxes), size) == (5, [pixels.shape[1], pixels.shape[0]])
    assert left < eyes.left_x < eyes.right_x < left + width and top < eyes.left_y < top + height
    assert {e.status for e in before} == {Status.DONE}
    assert (decision.status, decision.name, decision.card) == (Status.MATCH, "Ada", CARD)
    assert not decision.event[2] and start <= decision.event[3] / 1000 <= monotonic()
    assert kit.read_answer(subscriber.stream).event[4:] == (0,) * 6, "the face has gone"


def test_a_watching_door_tells_of_each_arrival(serve, connect, camera, footage):
    service, _ = serve(
        camera=camera(footage * 3 + [footage[0] * 0] * 50), face_only=True, watching=True
    )
    subscriber = subscribed(connect())
    threading.Thread(target=service.watch, daemon=True).start()
    for _ in range(2):
        decision = until_decision(subscriber)[-1]
        assert (decision.status, decision.name, decision.event[2]) == (Status.MATCH, "Ada", 1)


def test_a_subscriber_who_never_reads_is_dropped_and_delays_nothing(serve, connect, people):
    service, client = serve()
    deaf = subscribed(connect())
    for _ in range(20_000):
        service.subscribers.tell(Decision.denied("no match"), watched=False)
    assert client.ask(VERIFY, face(people, ADA), card=CARD).status == Status.MATCH
    assert 0 < len(list(iter(lambda: kit.read_answer(deaf.stream), None))) < 20_000


def test_subscribers_are_few_and_keep_their_places(serve, connect, people):
    serve()
    subscribers = [subscribed(connect()) for _ in range(MAX_SUBSCRIBERS)]
    assert connect().ask(SUBSCRIBE).status == Status.REFUSED
    last = [connect() for _ in range(MAX_CLIENTS)][-1]
    assert last.ask(VERIFY, face(people, ADA), card=CARD).status == Status.MATCH
    assert {until_decision(subscriber)[-1].name for subscriber in subscribers} == {"Ada"}


def test_a_door_that_needs_cards_is_not_ready_without_one(serve, door):
    _, client = serve()
    assert client.ask(kit.STATUS).status == Status.DONE
    for name in ("Ada", "Bob"):
        door.gallery.set_card(name, None)
    assert "both a card and a face" in client.ask(kit.STATUS).detail
