import pytest
from support.matrices import faults

from wheelmatrix.config import templates
from wheelmatrix.util.errors import InputError


@pytest.mark.parametrize(
    ("template", "own", "version"),
    [
        ("2.10", "1.0", "2.10"),
        ("v2.0-RC1", "1.0", "2.0rc1"),
        ("{version}.dev{date}+g{commit}", "1.0", "1.0.dev20260131+g0123abc"),
        ("{version}.dev{date}", "1.1rc1.dev4+gfff", "1.1rc1.dev20260131"),
        ("{version}+acme", "1.1.dev4+gfff", "1.1.dev4+acme"),
        ("{version}.post1", "1.0+local", "1.0.post1"),
    ],
)
def test_the_version_that_a_template_gives(template, own, version):
    filled = templates.fill_in_source(templates.check_version(template), date="20260131", commit="0123abcd")
    assert templates.fill_in_version(filled, own) == version


def test_source_date_epoch_sets_the_date(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86399")
    assert templates.today() == "19700101"
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    with pytest.raises(InputError, match="SOURCE_DATE_EPOCH"):
        templates.today()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("nightly", "does not give a valid version"),
        ("'{version}.{commit}'", "does not give a valid version"),
        ("'1.0+{sha}'", "{sha} is not a placeholder"),
        ("{version}.dev{date}", "in quotes"),
    ],
)
def test_a_wrong_template_is_refused_by_plan(tmp_path, value, words):
    ((line, message),) = faults(tmp_path, f"builds: [{{cpu: true}}]\nversion: {value}\n")
    assert (line, words in message) == (2, True)
