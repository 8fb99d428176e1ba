"""Saving and loading models."""

import json
import pickletools
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.saved.archive import FORMAT_VERSION

FIXTURES = Path(__file__).with_name("saved")
MODELS = {
    "transforms": ("y ~ poly(x, 3) * g + scale(log(w)) + bs(z, df=5)", {"vcov": "HC3"}),
    "groups": (
        "y + v ~ 0 + C(fold) + x:g",
        {"by": "h", "weights": "1 / w", "vcov": {"cluster": "firm"}},
    ),
    "effects": ("y ~ x + i(g, z, ref='b') | firm^h + year", {"where": "g != 'a'", "by": "fold"}),
    "grid": ("y ~ x + $s", {"grid": {"s": {"subsets": ["z", "g"]}, "k": [0, 2]}, "ridge": "$k"}),
    "conditions": (
        "y ~ I(g in ['a', 'b'] and x > 50) + I(g < h) + C(fold, levels=[3, 1, 0, 2])",
        {},
    ),
    "aliased": ("y ~ poly(x, 7, raw=True) + z + I(2 * z)", {"weights": {"frequency": "copies"}}),
    "one level": ("y ~ x + g", {"where": "g == 'b'"}),
    "constant": ("y ~ 1", {}),
}


def save_and_reload(results):
    results.save("m.gramfit")
    return gramfit.load("m.gramfit")


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", MODELS)
def test_saved_model_has_the_same_tables_and_predictions(data, name, size, use_large_data_paths):
    if size == "large":
        use_large_data_paths()
    formula, options = MODELS[name]
    results = gramfit.fit(formula, data, **options)
    loaded = save_and_reload(save_and_reload(results))
    new_rows = data.drop(columns="y").assign(
        x=data.x + 3, g=data.g.where(data.index % 7 > 0, "new")
    )
    expected = results.predict(new_rows)
    assert expected.prediction.notna().any()
    pd.testing.assert_frame_equal(loaded.predict(new_rows), expected, rtol=1e-12)
    for table in ("coefficients", "metrics", "anova"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(results, table))
    assert str(loaded) == str(results)


def test_labels_that_are_numbers_predict_from_numbers(data):
    formula, types = "y ~ C(fold) + log(firm + 1) + I(year != 2003)", ["fold", "firm", "year"]
    results = gramfit.fit(formula, data, types=dict.fromkeys(types, "category"), where="fold > 0")
    expected = gramfit.fit(formula, data, where="fold > 0").predict(data)
    pd.testing.assert_frame_equal(save_and_reload(results).predict(data, types={}), expected)
    as_numbers = dict.fromkeys(types, "number")
    pd.testing.assert_frame_equal(
        save_and_reload(results).predict(data, types=as_numbers), expected
    )


def test_file_holds_no_row_and_no_pickle(data):
    data = data.dropna().assign(
        person=lambda rows: "person " + rows.t.astype(str),
        g=lambda rows: rows.g.replace("a", "left out"),
    )
    options = {"where": "g != 'left out'", "id": "person", "vcov": {"cluster": "person"}}
    results = gramfit.fit(
        "y ~ scale(x) + poly(z, 2) + g", data, export=["fitted", "vcov"], **options
    )
    loaded = save_and_reload(results)
    with zipfile.ZipFile("m.gramfit") as archive:
        members = [archive.read(name) for name in archive.namelist()]
    archive_bytes = b"".join(members)
    assert b"person 1" not in archive_bytes and b"left out" not in archive_bytes
    for value in data[["x", "y", "z"]].to_numpy().ravel().tolist():
        assert (
            struct.pack("<d", value) not in archive_bytes
            and repr(value).encode() not in archive_bytes
        )
    for member in members:
        with pytest.raises(ValueError):
            list(pickletools.genops(member))
    pd.testing.assert_frame_equal(loaded.vcov, results.vcov)
    with pytest.raises(gramfit.GramfitError, match="no table 'fitted'"):
        loaded.fitted  # noqa: B018


def test_saving_is_repeatable_and_replaces_only_a_model(data):
    results = gramfit.fit("y ~ x + g", data)
    results.save("m.gramfit")
    first_bytes = Path("m.gramfit").read_bytes()
    results.save("m.gramfit")
    assert Path("m.gramfit").read_bytes() == first_bytes
    Path("d.csv").write_text("mine")
    for target, message in {
        "d.csv": "not written over",
        "no/m": "could not",
        ".": "could not",
    }.items():
        with pytest.raises(gramfit.GramfitError, match=message):
            results.save(target)
    assert Path("d.csv").read_text() == "mine" and len(list(Path().iterdir())) == 2


def rewrite_archive_member(member, transform):
    with (
        zipfile.ZipFile("m.gramfit") as old_archive,
        zipfile.ZipFile("other.gramfit", "w") as new_archive,
    ):
        for name in old_archive.namelist():
            content = old_archive.read(name)
            new_archive.writestr(
                name, json.dumps(transform(json.loads(content))) if name == member else content
            )
    return "other.gramfit"


def test_newer_or_foreign_file_gets_a_clear_error(data):
    gramfit.fit("y ~ x", data).save("m.gramfit")
    with pytest.raises(gramfit.GramfitError, match=r"format version 99.*Upgrade"):
        gramfit.load(rewrite_archive_member("format.json", lambda header: header | {"version": 99}))
    with pytest.raises(gramfit.GramfitError, match="damaged"):
        gramfit.load(
            rewrite_archive_member("model.json", lambda contents: contents | {"predictors": [{}]})
        )
    data.to_csv("d.csv")
    for path, message in {"d.csv": "not a gramfit model", "absent": "No such file"}.items():
        with pytest.raises(gramfit.GramfitError, match=message):
            gramfit.load(path)


def test_version_1_model_is_saved_again_in_the_current_format():
    gramfit.load(FIXTURES / "version-1/model.gramfit").save("m.gramfit")
    with zipfile.ZipFile("m.gramfit") as archive:
        assert json.loads(archive.read("format.json"))["version"] == 2
    new_path = FIXTURES / "version-1/new.csv"
    expected = pd.read_csv(FIXTURES / "version-1/predictions.csv").prediction
    actual = gramfit.load("m.gramfit").predict(new_path).prediction
    pd.testing.assert_series_equal(actual, expected, rtol=1e-12)


@pytest.mark.slow
def test_corruption_at_any_offset_is_an_error_or_harmless(data):
    results = gramfit.fit("y ~ scale(x) + g", data, vcov="HC1")
    results.save("m.gramfit")
    archive_bytes, expected = (
        Path("m.gramfit").read_bytes(),
        gramfit.load("m.gramfit").predict(data[:3]),
    )
    rng, refused_count = np.random.default_rng(0), 0
    byte_offsets = [
        *rng.integers(len(archive_bytes), size=100),
        *range(len(archive_bytes) - 420, len(archive_bytes), 2),
    ]
    for offset in byte_offsets:
        flipped = (
            archive_bytes[:offset]
            + bytes([archive_bytes[offset] ^ 1 << offset % 8])
            + archive_bytes[offset + 1 :]
        )
        for content in (flipped, archive_bytes[:offset]):
            Path("m.gramfit").write_bytes(content)
            try:
                loaded = gramfit.load("m.gramfit")
            except gramfit.GramfitError:
                refused_count += 1
            else:
                assert loaded.predict(data[:3]).equals(expected)
    assert refused_count > len(byte_offsets)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_version_loads_with_all_its_tables(version):
    """The fixtures are never regenerated: see saved/README.md."""
    directory = FIXTURES / f"version-{version}"
    model = gramfit.load(directory / "model.gramfit")
    expected = sorted(set(directory.glob("*.csv")) - {directory / "new.csv"})
    assert len(expected) == 9
    for path in expected:
        is_predicted = path.stem == "predictions"
        actual = model.predict(directory / "new.csv") if is_predicted else getattr(model, path.stem)
        actual.to_csv("actual.csv", index=False)
        table = pd.read_csv(path)
        pd.testing.assert_frame_equal(pd.read_csv("actual.csv")[table.columns], table, rtol=1e-12)
