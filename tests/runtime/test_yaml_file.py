import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.yaml_file import read_model, read_yaml


class Wheel(BaseModel, extra="forbid"):
    radius_m: float


class Cart(BaseModel, extra="forbid"):
    wheels: list[Wheel] | None = None


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wheels: [{radius: 1}]", "wheels[0].radius: unknown key; did you mean 'radius_m'?"),
        ("Wheels: []", "Wheels: unknown key; did you mean 'wheels'?"),
        ("wheels: [{}]", "wheels[0].radius_m: missing"),
        ("wheels: [{radius_m: big}]", "(found 'big')"),
        ("wheels: []\nwheels: []", "line 2: the key 'wheels' is given twice"),
        ("wheels: [", "line 1: "),
        ("", "expected keys and values"),
        ("[" * 5000, "nested more than 32 deep"),
        (BOMB, "more than 50,000 values"),
        ("wheels: &loop [*loop]", "more than 50,000 values"),
        ("wheels: 2020-13-45", "not valid YAML"),
        ("wheels: !!python/name:os.getcwd", "line 1: "),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_get_one_line(tmp_path, text, message):
    path = tmp_path / "cart.yaml"
    path.write_text(text)
    with pytest.raises(InputError) as error:
        read_model(path, Cart)
    assert str(error.value).startswith(f"{path}: ")
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_bom_crlf_anchors_and_merges_are_read(tmp_path):
    path = tmp_path / "cart.yaml"
    path.write_bytes(b"\xef\xbb\xbfwheels:\r\n- &w {radius_m: 1e-1}\r\n- *w\r\n- {<<: *w, radius_m: 2}\r\n")
    assert [wheel.radius_m for wheel in read_model(path, Cart).wheels] == [0.1, 0.1, 2]


@given(st.text("ab1 :-[]{},&*!?<\n\t\"'\x00", max_size=30))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(text)
    with contextlib.suppress(InputError):
        assert isinstance(read_yaml(path), dict | list | str | int | None)
