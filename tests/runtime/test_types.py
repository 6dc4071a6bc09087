import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import busy_scene, stop_scene
from kerbsight_bridge.health import Health, health_of
from kerbsight_runtime.types.faults import BLACK, FAULTS, Fault, FaultKind
from kerbsight_runtime.types.scene import Objects, Scene
from kerbsight_runtime.types.scene_json import scene_to_json

OBJECTS = busy_scene().objects


def plain(objects):
    return scene_to_json(Scene(0, 0, stop_scene().sectors, objects=objects))["objects"]


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (1, ("dog",)),
        (-1, ("Person",)),
        (slice(None, None, -2), ("Person", "car")),
        ([2, 2], ("Person", "Person")),
        ([], ()),
        (OBJECTS.range_m < 3, ("Person",)),
    ],
)
def test_objects_are_indexed_like_an_array(rows, names):
    part = OBJECTS[rows]
    assert part.class_names == names
    assert part.xyxy.shape == (len(names), 4) and part.track_ids.dtype == np.int64


@given(st.lists(st.integers(0, 3), max_size=4).map(sorted))
def test_objects_that_are_cut_up_and_joined_are_the_same(cuts):
    parts = [OBJECTS[start:end] for start, end in zip([0, *cuts], [*cuts, 3], strict=True)]
    assert plain(Objects.concatenate(parts)) == plain(sum(parts, Objects())) == plain(OBJECTS)


def test_a_fault_is_its_word_wherever_it_goes():
    fault = BLACK.on_camera(1)
    assert (repr((BLACK,)), json.dumps(fault), {"black": 1}[BLACK]) == ("('black',)", '"camera1:black"', 1)
    for again in (copy.deepcopy(fault), pickle.loads(pickle.dumps(fault)), Fault.of("camera1:black")):
        assert (again, again.word, again.camera, again.remedy) == ("camera1:black", "black", 1, BLACK.remedy)


@pytest.mark.parametrize(
    ("word", "bit"),
    [
        *(
            (f"{stage}_{how}", 128)
            for stage in ("detector", "segmenter", "embedder")
            for how in ("failed", "stale")
        ),
        *((word, 16) for word in ("black", "camera2:stalled", "stereo_failed", "a_sources_own", "stop")),
        ("camera1:no_ground", 32),
        ("no_attitude", 64),
        ("starting", 2),
        ("expired", 4),
        ("exiting", 8),
    ],
)
def test_each_fault_sets_the_bit_of_its_kind(word, bit):
    assert health_of(stop_scene(word)) == Health.STOP | bit


def test_every_kind_has_a_bit_and_every_fault_a_cause_and_a_remedy():
    assert {kind.name for kind in FaultKind} == set(Health.__members__) - {"STOP"}
    assert all(fault.cause and fault.remedy for fault in FAULTS.values())
