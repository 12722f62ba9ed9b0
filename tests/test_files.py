import pytest

from capsctl.files import inert


@pytest.mark.parametrize("text", ["-3", "-0.5", "-0,5", "-.5", "-1e-3", "+2", "cat", "a-b"])
def test_a_number_or_a_name_is_written_to_csv_as_it_is(text):
    assert inert(text) == text


@pytest.mark.parametrize("text", ["-2+3", "=1", "@x", "-e1", "-inf", " =1", "-1\n=2", "+A1"])
def test_what_a_spreadsheet_would_run_gets_an_apostrophe(text):
    assert inert(text) == f"'{text}"
