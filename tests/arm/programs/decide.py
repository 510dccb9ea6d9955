"""Enrol people, and print the decisions on them: decide.py BUNDLE CLIPS.npy GALLERY

The file holds a few frames of each person, of which the first enrols them. Each then claims to be
themselves, claims to be the person before, and is searched for.
"""

import json
import sys

import numpy as np

from edgebio import Door
from edgebio.access.decision import Policy

bundle, file, gallery = sys.argv[1:]
clips = [list(clip) for clip in np.load(file)]
names = [f"speaker {number}" for number in range(len(clips))]
decisions = {"genuine": [], "impostor": [], "search": []}
# A threshold that was set on few people supports a search among ten only at a loose rate.
with Door.open(bundle, gallery, policy=Policy(false_positive_rate=0.2)) as door:
    for name, clip in zip(names, clips, strict=True):
        door.enroll(name, clip[0], allow_lookalike=True)
    for number, clip in enumerate(clips):
        decisions["genuine"].append(vars(door.verify(names[number], clip[1:])))
        decisions["impostor"].append(vars(door.verify(names[number - 1], clip[1])))
        decisions["search"].append(vars(door.identify(clip[2])))
print(json.dumps(decisions))
