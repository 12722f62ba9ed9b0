"""Which commas in a sweep's argument part its values."""

from capsctl.config.sweep import plan_sweep


def test_commas_in_a_list_a_map_or_a_pattern_belong_to_the_value():
    pattern = r"(?P<group>\d{2,3}),x"
    arguments = ["data.path=.", "data.image_size=[32,48],[64,96]", f"data.pattern={pattern}"]
    runs = plan_sweep("custom", [*arguments, "data.label_map={a: b, c: null},{a.1: b}"])
    assert {config.data.pattern for config in runs.values()} == {pattern}
    assert [(c.data.image_size, c.data.label_map) for c in runs.values()] == [
        (size, label_map)
        for size in ((32, 48), (64, 96))
        for label_map in ({"a": "b", "c": None}, {"a.1": "b"})
    ]
