import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgebio.arrays import unit
from edgebio.media.read import read_image
from edgebio.recognition.identity import last_person, same_person
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import is_synthetic, render
from edgebio.vision.view import View

owners = st.lists(st.integers(0, 3), min_size=1, max_size=32).map(np.array)


def frames_of(people):
    noise = np.random.default_rng(0).normal(0, 0.03, (len(people), 64))
    return unit(np.eye(64)[people] + noise)


@given(owners)
def test_the_newest_frame_gathers_exactly_its_own_person(people):
    assert same_person(frames_of(people), -1, 0.5).tolist() == (people == people[-1]).tolist()


@given(owners)
def test_a_track_is_one_person_and_a_newcomer_takes_it_over(people):
    assert len(set(people[last_person(frames_of(people), 0.5)])) == 1
    arrived = np.append(people, [9] * 3)
    assert arrived[last_person(frames_of(arrived), 0.5)].tolist() == [9] * 3


def test_a_blink_costs_only_its_own_frame():
    for place in range(6):
        people = np.insert(np.zeros(5, int), place, 1)
        assert last_person(frames_of(people), 0.5).tolist() == (people == 0).tolist()


@given(st.integers(0, 10**6), st.integers(0, 99), st.sampled_from([(96, 96), (1280, 720)]))
def test_synthetic_pictures_are_known_again(person, variation, size):
    assert is_synthetic(View(Frame.of(render(person, variation, *size)[0])).scene)


def test_no_photograph_passes_for_synthetic(shared_data):
    for file in [*shared_data.glob("london/*/*.jpg"), *shared_data.glob("orl/*/*1.*")]:
        image = read_image(file)
        grey = np.dstack([image if image.ndim == 2 else image[..., 1]] * 3)
        for each in (image, image // 8, grey, grey // 6):
            assert not is_synthetic(View(Frame.of(each)).scene), file
