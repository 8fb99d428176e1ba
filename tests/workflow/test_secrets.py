"""Credentials in URLs are redacted."""

import pytest

from gramfit.errors import ConfigError
from gramfit.jobs.project import Project
from gramfit.text import hide_credentials


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://h/a b.csv", "https://h/a b.csv"),
        ("https://h:8/a?q='x y'&key=secret", "https://h:8/a?…"),
        ('https://h/it\'s?q="x"\n&key=secret', "https://h/it's?…"),
        ("https://h/a#secret", "https://h/a#…"),
        ("https://h/a?next=https://g/secret", "https://h/a?…"),
        ("HTTP://ann:se cr'et@x@[::1]/a", "HTTP://[::1]/a"),
        ("https://ann:secret/x@h/a", "https://…"),
        ("https://ann:secret#x@h/a", "https://…"),
        ("https://[secret/a", "https://…"),
        ("not ['http://h/a', 'ftp://secret@g/b']", "not ['http://h/a', 'ftp://g/b']"),
        ("a: not 'http://h?a secret'\nb: is wrong", "a: not 'http://h?…\nb: is wrong"),
    ],
)
def test_only_a_urls_host_and_path_are_shown(text, expected):
    assert hide_credentials(text) == expected


@pytest.mark.parametrize("source", ["ftp://ann:secret@h/a", " https://h/a?secret"])
def test_unsupported_url_is_not_treated_as_a_path(source):
    models = {"m": {"dataset": "d", "formula": "y ~ x"}}
    with pytest.raises(ConfigError, match="must start with http") as error_info:
        Project({"datasets": {"d": {"source": source}}, "models": models})
    assert "secret" not in str(error_info.value)
