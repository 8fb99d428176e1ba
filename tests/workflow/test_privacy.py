"""Values that a run must not disclose are planted in the data, and every output is searched."""

import base64
import io
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gramfit
from harness import run_gramfit, write_config

ROW_COUNT = 48
# Each is the prefix of every value of a column, in any spelling that a page gives a number.
PLANTED_PATTERNS = {
    "name": "PlantedName",
    "diagnosis": "PlantedDiagnosis",
    "record": "PlantedRecord",
    "insurance": r"(?<![\d.])(7,?310,?0\d\d|7\.31\d*(e| × 10))",
    "household": r"(?<![\d.])(8,?420,?0\d\d|8\.42\d*(e| × 10))",
    "born": "1931-",
}


@pytest.fixture
def patients():
    rng, indices = np.random.default_rng(11), np.arange(ROW_COUNT)
    return pd.DataFrame(
        {
            "name": [f"PlantedName{index}" for index in indices],
            "record": [f"PlantedRecord{index // 8}" for index in indices],
            "diagnosis": [f"PlantedDiagnosis{index % 2}" for index in indices],
            "insurance": 7_310_000 + indices,
            "household": 8_420_000 + indices // 2,
            "born": pd.date_range("1931-01-01", periods=ROW_COUNT),
            "ward": np.resize(["east", "west", "north"], ROW_COUNT),
            "height": 1234.0 + indices % 5,
            "dose": rng.normal(size=ROW_COUNT),
            "y": rng.normal(size=ROW_COUNT),
        }
    )


def extract_texts(name, content):
    """Yield (name, text) for a file, and for every archive member, table and download in it."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield from extract_texts(f"{name}/{member}", archive.read(member))
    elif content.startswith(b"PAR1"):
        yield name, pl.read_parquet(content).write_json()
    else:
        yield name, content.decode(errors="replace")
        for download in re.findall(rb'data-content="([^"]+)"', content):
            yield from extract_texts(f"{name}#download", base64.b64decode(download))


def find_files_matching(pattern, directory="results"):
    paths = (path for path in Path(directory).rglob("*") if ".work" not in path.parts)
    return {
        name
        for path in filter(Path.is_file, paths)
        for name, text in extract_texts(str(path.relative_to(directory)), path.read_bytes())
        if re.search(pattern, text)
    }


@pytest.mark.slow
def test_no_output_holds_a_value_of_an_unused_column(patients):
    patients.to_csv("patients.csv", index=False)
    patients[["name"]][1:].assign(age=range(1, ROW_COUNT)).to_csv("ages.csv", index=False)
    patients[["name", "ward"]].to_csv("wards.csv", index=False)
    patients.loc[[1, 1], ["name", "dose"]].to_csv("visits.csv", index=False)
    Path("ragged.csv").write_text(patients.to_csv(index=False).replace("Name30,", "Name30,Jr,"))
    model = {"dataset": "joined", "formula": "y ~ dose + age + ward"}
    write_config(
        {
            "datasets": {
                "patients": {"source": "patients.csv", "id": "record"},
                "ages": {"source": "ages.csv"},
                "wards": {"source": "wards.csv"},
                "ragged": {"source": "ragged.csv"},
                "joined": {"from": "patients", "steps": [make_join_step("ages", "name")]},
                "visits": {"source": "visits.csv"},
                "repeated": {"from": "ages", "steps": [make_join_step("visits", "name")]},
            },
            "models": {
                "main": model
                | {"vcov": {"cluster": "household"}, "export": ["model"], "predict": "joined"},
                "ragged": model | {"dataset": "ragged"},
                "repeated": model | {"dataset": "repeated"},
            },
            "tables": {
                "heights": {"dataset": "patients", "columns": ["height"]},
                "wards": {"dataset": "wards"},
            },
        }
    )
    output = run_gramfit(fails=True)
    assert "1 row without a match" in output
    assert "the header has 10 fields" in output and "more than once" in output
    assert "«PlantedName1»" in output  # the terminal alone names a repeated key

    actual = {name: find_files_matching(pattern) for name, pattern in PLANTED_PATTERNS.items()}
    expected = {name: set() for name in PLANTED_PATTERNS}
    assert actual == expected | {"record": {"models/main/predictions.csv"}}
    front_page = Path("results/index.html").read_text("utf-8")
    assert re.search(r"<td>insurance</td>\s*<td></td><td></td><td[^>]*>Number<", front_page)
    assert "east (16)" in front_page and "<td>1238</td>" in front_page
    # The search does look inside archives.
    assert "tables/wards.docx/word/document.xml" in find_files_matching("north")


def make_join_step(dataset, key):
    return {"join": {"dataset": dataset, "by": key}}


@pytest.mark.slow
def test_export_is_described_without_its_identifiers(patients):
    patients.to_csv("patients.csv", index=False)
    dataset = {"source": "patients.csv", "id": ["record", "insurance"], "export": True}
    model = {"dataset": "patients", "formula": "y ~ dose", "plots": False}
    write_config({"datasets": {"patients": dataset}, "models": {"main": model}})
    run_gramfit()
    for name in ("name", "record", "insurance"):
        assert find_files_matching(PLANTED_PATTERNS[name]) == {"datasets/patients.csv"}
    for name in ("diagnosis", "household", "born"):
        assert "index.html" in find_files_matching(PLANTED_PATTERNS[name])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ dose", {"vcov": "HC3", "export": ["vcov"]}),
        ("y ~ center(dose) + poly(height, 2)", {"slopes": ["dose"]}),
        ("y ~ dose | ward", {}),
    ],
)
@pytest.mark.parametrize(
    "labels", [["a", "bPlanted", "c", "dPlanted"], [1, 7654321, 9e6, 97654321]]
)
def test_saved_model_has_no_group_without_a_fitted_row(patients, formula, options, labels):
    rows = patients.assign(site=np.repeat(labels, ROW_COUNT // 4), index=range(ROW_COUNT))
    rows.loc[rows.site == labels[1], "y"] = np.nan
    results = gramfit.fit(formula, rows, by="site", holdout={"where": "index >= 36"}, **options)
    Path("saved").mkdir()
    results.save("saved/m.gramfit")
    assert not find_files_matching("Planted|7654321", "saved")

    saved_model = gramfit.load("saved/m.gramfit")
    assert saved_model.table("metrics")["n"].to_list() == [12, 12]
    (predictor,) = saved_model._predictors
    assert predictor.prediction_encoder.encoder.group_count == 2
    actual, expected = saved_model.predict(rows), results.predict(rows)
    assert actual.prediction.notna().sum() == 24
    columns = ["prediction", "conf_low", "pred_high"]
    assert_allclose(actual[columns].astype(float), expected[columns].astype(float))
