"""Stata, SPSS and SAS files, and their labels. pandas provides an independent Stata writer."""

import datetime as dt
import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import gramfit
from gramfit.config.dataset import Dataset, Read
from gramfit.data import tuning
from gramfit.data.missing_tokens import MissingTokens
from gramfit.errors import GramfitError
from gramfit.reading.in_memory import read_table_from_files
from gramfit.reading.stat_files import StatFile
from harness import fit

REGIONS = {1: "West", 2: "East", 3: "Centre"}
SURVEY = pd.DataFrame(
    {"g": [3, 1, 2, 1, 2, 3], "x": [1, 5, 2, 4, 4, 7.5], "y": [6, 1, 2, 3, 4, 8.0]}
)
BY_REGION = {"Intercept": 2, "C(g)[T.East]": 1, "C(g)[T.Centre]": 5}


def write_stata(frame=SURVEY, name="d.dta", labels=REGIONS, **options):
    value_labels = {"g": labels} if "g" in frame else None
    frame.to_stata(name, write_index=False, value_labels=value_labels, **options)
    return {"source": name}


def read_column(path, name, **settings):
    table = read_table_from_files("d", [Path(path)], Dataset(source=path, **settings))
    parsed_column = table.find_column(name)
    return parsed_column.kind, table.read(parsed_column, 0, table.row_count)


def to_days(date):
    return (np.datetime64(date) - np.datetime64(0, "D")) / np.timedelta64(1, "D")


WRITERS = {
    **{
        f"dta {v}": lambda frame, v=v: write_stata(frame, "d", version=v)
        for v in (114, 117, 118, 119)
    },
    "big-endian dta": lambda frame: write_stata(frame, "d", byteorder=">"),
    "sav": lambda frame: pyreadstat.write_sav(frame, "d"),
    "packed sav": lambda frame: pyreadstat.write_sav(frame, "d", row_compress=True),
    "zsav": lambda frame: pyreadstat.write_sav(frame, "d", compress=True),
    "xpt": lambda frame: pyreadstat.write_xport(frame, "d"),
}


@pytest.mark.parametrize("cells", [8, 16, 1000])
@pytest.mark.parametrize("form", WRITERS)
def test_file_matches_frame_at_any_block_size(form, cells, monkeypatch):
    monkeypatch.setattr(tuning, "STAT_CHUNK_CELLS", cells)
    frame = SURVEY.assign(s=["a", "b", "", "a", "b", "b"])
    frame.loc[0, "x"] = np.nan
    WRITERS[form](frame)
    actual, expected = fit(None, "y ~ x + s", {"source": "d"}), fit(frame, "y ~ x + s")
    assert actual.get_csv_bytes("coefficients") == expected.get_csv_bytes("coefficients")
    assert (actual.metric.n, actual.metric.n_dropped) == (4, 2)


def test_compressed_file_is_read_and_truncated_file_is_rejected():
    content = Path(write_stata()["source"]).read_bytes()
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.writestr("README.txt", "About the data")
        archive.write("d.dta")
    for compressed in gzip.compress(content), Path("d.zip").read_bytes():
        assert fit(compressed, "y ~ C(g)").estimates == pytest.approx(BY_REGION)
    with pytest.raises(GramfitError, match=r"d.csv: it cannot be read.*cut short"):
        fit(content[:200], "y ~ x")


def test_user_defined_missing_codes_are_missing():
    frame = pd.DataFrame({"x": [1, 98, 99, 2]})
    pyreadstat.write_sav(frame, "d.sav", missing_ranges={"x": [{"lo": 98, "hi": 99}]})
    frame = pd.DataFrame({"x": [1.0, "a", None, 2.0]})
    labels = {"x": {1.0: "One", "a": "Refused"}}
    pyreadstat.write_dta(
        frame, "d.dta", missing_user_values={"x": ["a"]}, variable_value_labels=labels
    )
    for path in "d.sav", "d.dta":
        np.testing.assert_equal(read_column(path, "x")[1], [1, np.nan, np.nan, 2])


@pytest.mark.parametrize(
    ("display", "date"),
    [
        ("tc", "2020-08-12 06:00"),
        ("td", "1959-08-12"),
        ("td", "9999-12-31"),
        ("tw", "2020-01-15"),
        ("tm", "1958-11-01"),
        ("tq", "2020-07-01"),
        ("th", "2020-07-01"),
    ],
)
def test_stata_date_formats_are_converted(display, date):
    write_stata(pd.DataFrame({"t": pd.to_datetime([date, None])}), convert_dates={"t": display})
    kind, values = read_column("d.dta", "t")
    assert kind == "date" and values[0] == to_days(date) and np.isnan(values[1])


@pytest.mark.parametrize(
    "write", [pyreadstat.write_sav, pyreadstat.write_xport, pyreadstat.write_dta]
)
def test_dates_timestamps_and_times_are_converted(write):
    timestamp = dt.datetime(2020, 8, 12, 6)
    write(pd.DataFrame({"d": [timestamp.date()], "s": [timestamp], "t": [timestamp.time()]}), "d")
    expected = {
        "d": ("date", to_days("2020-08-12")),
        "s": ("date", to_days(timestamp)),
        "t": ("number", 0.25),
    }
    assert {name: read_column("d", name) for name in "dst"} == expected


def test_stata_months_and_floats_keep_their_format():
    months = pd.to_datetime(["2020-10", "2020-02", "2020-09"])
    frame = pd.DataFrame({"t": months, "x": np.float32([0.1, 0.2, 0.3]), "y": [1, 2, 4]})
    source = write_stata(frame, convert_dates={"t": "tm"})
    assert list(fit(None, "y ~ C(t)", source).estimates)[1:] == [
        "C(t)[T.2020m9]",
        "C(t)[T.2020m10]",
    ]
    assert fit(None, "y ~ 1", source, where="x <= 0.2").metric.n == 2


def test_value_labels_name_levels_in_code_order():
    source = write_stata()
    actual = fit(None, "y ~ C(g)", source, plots=True).estimates
    assert list(actual) == list(BY_REGION) and actual == pytest.approx(BY_REGION)
    for reference in "'East'", "2":
        assert fit(None, f"y ~ C(g, ref={reference})", source).estimates["Intercept"] == 3
    assert list(fit(None, "y ~ 1", source, by="g").metrics.group) == list(REGIONS.values())
    actual = fit(None, "y ~ g", source | {"types": {"g": "category"}}).estimates
    assert list(actual) == ["Intercept", "g[T.East]", "g[T.Centre]"]


def test_duplicate_or_absent_labels_keep_levels_distinct():
    actual = fit(None, "y ~ 0 + C(g)", write_stata(labels={1: "Other", 2: "Other"})).estimates
    assert list(actual) == ["C(g)[Other (1)]", "C(g)[Other (2)]", "C(g)[3]"]


@pytest.mark.parametrize(
    "where", ["g > 1", "g != 'West'", "g in ['East', 3]", "'West' < g", "g * 2 >= 4"]
)
def test_where_accepts_code_or_label(where):
    assert fit(None, "y ~ 1", write_stata(), where=where).estimates == {"Intercept": 5}


def test_unknown_label_is_rejected():
    with pytest.raises(GramfitError, match=r"no value label 'Wets'.*'West'"):
        fit(None, "y ~ 1", write_stata(), where="g == 'Wets'")


def test_bare_term_of_labeled_codes_is_rejected():
    for formula in "y ~ g", "y ~ x:g", "y ~ .":
        with pytest.raises(GramfitError, match=r"1 = West.*C\(g\).*I\(g\)"):
            fit(None, formula, write_stata())
    assert fit(None, "y ~ I(g)", write_stata()).estimates["I(g)"] == pytest.approx(2.5)
    assert fit(None, "g ~ y", write_stata()).metric.n == 6
    assert "g" in fit(None, "y ~ g", write_stata() | {"types": {"g": "number"}}).estimates
    assert (
        "g" in fit(None, "y ~ g", write_stata(labels={1: "Low", 3: "High", 9: "Refused"})).estimates
    )
    assert "g" in fit(None, "y ~ g", write_stata(SURVEY[SURVEY.g < 3])).estimates


def test_conflicting_value_labels_are_rejected():
    write_stata(name="a.dta")
    write_stata(SURVEY.assign(g=4 - SURVEY.g), "b.dta", {4 - k: v for k, v in REGIONS.items()})
    with pytest.raises(GramfitError, match="disagree on column 'g'"):
        fit(None, "y ~ C(g)", {"source": "*.dta"})
    actual = fit(None, "y ~ C(g)", {"source": "*.dta", "types": {"g": "category"}})
    assert actual.estimates == pytest.approx(BY_REGION)
    model = gramfit.fit("y ~ C(g)", "a.dta")
    with pytest.raises(GramfitError, match="disagree on column 'g'"):
        model.predict("b.dta")
    by_label = model.predict({"source": "b.dta", "types": {"g": "category"}})
    assert list(by_label.prediction) == pytest.approx([7, 2, 3, 2, 3, 7])


@pytest.mark.parametrize("formula", ["y ~ C(g)", "y ~ I(g == 'East') + I(g in ['Centre'])"])
def test_saved_model_predicts_from_codes_or_labels(formula):
    gramfit.fit(formula, write_stata()).save("m.gramfit")
    model = gramfit.load("m.gramfit")
    for new_values in [1, 2, 3], list(REGIONS.values()):
        assert list(model.predict(pd.DataFrame({"g": new_values})).prediction) == pytest.approx(
            [2, 3, 7]
        )
    assert len(model.predict("d.dta")) == 6
    with pytest.raises(GramfitError, match="column 'g': there is no value label 'North'"):
        model.predict(pd.DataFrame({"g": ["North"]}))


def test_saved_model_stores_only_fitted_group_labels():
    gramfit.fit("y ~ 1", write_stata(), by="g", where="g < 3").save("m.gramfit")
    assert b"Centre" not in zipfile.ZipFile("m.gramfit").read("model.json")
    actual = gramfit.load("m.gramfit").predict(pd.DataFrame({"g": [2]}))
    assert list(actual.group) == ["East"] and list(actual.prediction) == [3]


def test_legacy_file_uses_configured_encoding():
    source = write_stata(labels={1: "Омск".encode("cp1251").decode("latin-1")}, version=114)
    for encoding, label in ("cp1251", "Омск"), ("latin-1", "Îìñê"):
        actual = fit(None, "y ~ 0 + C(g)", source | {"read": {"encoding": encoding}})
        assert f"C(g)[{label}]" in actual.estimates


def test_stata_leap_seconds_are_removed():
    counts = [0, 394_416_000_000 + 500, 1_798_848_026_000, 1_798_848_027_000]
    frame = pd.DataFrame({"t": np.array(counts, float)})
    pyreadstat.write_dta(frame, "d.dta", variable_format={"t": "%tC"})
    expected = ["1960-01-01", "1972-06-30T23:59:59.5", "2016-12-31T23:59:59", "2017-01-01"]
    assert read_column("d.dta", "t")[1] == pytest.approx(
        list(map(to_days, expected)), abs=1e-8, rel=0
    )


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("euc-kr", "서울"), ("EUC_JP", "東京"), ("shift-jis", "東京"), ("macroman", "éèàç")],
)
def test_python_encoding_names_are_accepted(encoding, label):
    write_stata(pd.DataFrame({"s": ["@@@@", "a"], "y": [1, 3]}), version=114)
    content = Path("d.dta").read_bytes().replace(b"@@@@", label.encode(encoding))
    assert f"s[T.{label}]" in fit(content, "y ~ s", {"read": {"encoding": encoding}}).estimates


@pytest.mark.parametrize(
    ("values", "labels", "code"),
    [
        ([0, 3, 7, 10, 77], {0: "Left", 10: "Right", 77: "Refusal"}, 77),
        ([1, 2, 3, 4, 5], {1: "Agree", 5: "Don't know"}, 5),
        ([0, 12, 40, -1], {-1: "keine Angabe"}, -1),
        ([18, 30, 64, 999], {999: "999. sans réponse"}, 999),
        ([1, 2, 3, 9], {1: "nie", 2: "oft", 3: "immer", 9: "verweigert"}, 9),
        ([0, 1, 8], {0: "No", 1: "Yes", 8: "Refused"}, 8),
    ],
)
def test_labeled_nonresponse_code_is_rejected(values, labels, code):
    dataset = write_stata(pd.DataFrame({"g": values, "y": range(len(values))}), labels=labels)
    for formula in "y ~ I(g)", "g ~ y":
        with pytest.raises(GramfitError, match=rf"'g': {code} is labelled.*: .g: .{code}"):
            fit(None, formula, dataset)
    actual = fit(None, "g ~ 1", dataset | {"read": {"missing": {"g": [code]}}}).estimates
    assert actual["Intercept"] == pytest.approx(np.mean(values[:-1]))
    assert fit(None, "g ~ 1", dataset | {"types": {"g": "number"}}).metric.n == len(values)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 3, 4, 10], {0: "Left", 10: "Right", 77: "Refusal"}),
        ([18, 30, 64, 99], {99: "99 or older"}),
        ([0, 4, 9], {0: "None"}),
        ([-3, 0, 1, 3], {-3: "Against", 3: "For"}),
        ([-1, 1], {-1: "Control", 1: "Treated"}),
        ([0, 1], {0: "Accepted", 1: "Refused"}),
        ([1, 5, 9], {code: f"Point {code}" for code in range(1, 10)}),
    ],
)
def test_labeled_scale_points_are_values(values, labels):
    dataset = write_stata(pd.DataFrame({"g": values, "y": range(len(values))}), labels=labels)
    assert fit(None, "g ~ 1", dataset).estimates["Intercept"] == pytest.approx(np.mean(values))


def test_nonresponse_may_be_a_level_or_be_excluded():
    dataset = write_stata(labels={1: "Yes", 2: "No", 3: "Refusal"})
    assert "C(g)[T.Refusal]" in fit(None, "y ~ C(g)", dataset).estimates
    assert fit(None, "g ~ x", dataset, where="g != 'Refusal'").metric.n == 4


@pytest.mark.parametrize("version", [5, 8])
def test_multi_table_or_truncated_transport_file_is_rejected(version):
    frame = pd.concat([SURVEY] * 5)
    for name in "FIRST", "SECOND":
        pyreadstat.write_xport(frame, name, table_name=name, file_format_version=version)
    first, second = Path("FIRST").read_bytes(), Path("SECOND").read_bytes()
    with pytest.raises(GramfitError, match=r"2 tables.*FIRST.*SECOND"):
        fit(first + second[240:], "y ~ x")
    for removed_bytes in 5, 24, 80:
        with pytest.raises(GramfitError, match="cut short"):
            fit(first[:-removed_bytes], "y ~ x")


class CountingFile(io.BytesIO):
    byte_count = 0

    def read(self, size=-1):
        content = super().read(size)
        self.byte_count += len(content)
        return content


@pytest.mark.parametrize(
    ("extension", "write"),
    [
        ("xport", pyreadstat.write_xport),
        ("sas7bdat", pyreadstat.write_sas7bdat),
        ("dta", lambda frame, path: write_stata(frame, path, version=118)),
        ("dta", lambda frame, path: write_stata(frame, path, version=118, convert_strl=["s"])),
    ],
)
def test_blocks_do_not_reread_the_file(extension, write, monkeypatch):
    def read_rows(file):
        chunks = StatFile(file, extension, Read()).read_chunks(set(), MissingTokens(None))
        return pl.concat(pl.DataFrame({"x": chunk[0], "s": chunk[1]}) for chunk in chunks)

    frame = pd.DataFrame({"x": np.arange(20_000) / 7, "s": [f"é {i}" for i in range(20_000)]})
    frame.loc[3] = np.nan, ""
    write(frame, "d")
    content = Path("d").read_bytes()
    expected = read_rows(io.BytesIO(content))
    monkeypatch.setattr(tuning, "STAT_CHUNK_CELLS", 800)
    assert read_rows(file := CountingFile(content)).equals(expected) and len(expected) == 20_000
    assert file.byte_count < 6 * len(content)  # 25 times or more if each block starts again
    with pytest.raises(GramfitError, match="cut short"):
        read_rows(io.BytesIO(content[: len(content) * 3 // 4 + 1]))
