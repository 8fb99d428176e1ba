"""`read.missing` as a mapping from column to codes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.data import tuning
from gramfit.errors import GramfitError

SURVEY = pd.DataFrame(
    {
        "trust": [0, 3, 77, 7, 10, 4, 77, 5],
        "age": [77, 30, 41, 52, 77, 25, 60, 38],
        "y": [1.5, 2, 9, 4, 3, 8, 1, 6],
    }
)
READ_OPTIONS = {"missing": {"trust": [77]}}


def write_survey(file_format):
    path = f"survey.{file_format.removeprefix('wide.')}"
    match file_format:
        case "frame":
            return SURVEY
        case "csv":
            SURVEY.to_csv(path, index=False)
        case "wide.csv":
            padding = pd.DataFrame(np.ones((len(SURVEY), tuning.WIDE_COLUMNS))).add_prefix("c")
            padding.join(SURVEY).to_csv(path, index=False)
        case "parquet":
            pl.DataFrame(SURVEY.to_dict("list")).write_parquet(path)
        case "dta":
            labels = {"trust": {0: "None", 10: "Complete", 77: "Refusal"}}
            SURVEY.to_stata(path, write_index=False, value_labels=labels)
    return path


@pytest.mark.parametrize("file_format", ["frame", "csv", "wide.csv", "parquet", "dta"])
def test_code_applies_only_to_its_column(file_format):
    actual = gramfit.fit("y ~ trust + age", write_survey(file_format), read=READ_OPTIONS)
    expected = gramfit.fit("y ~ trust + age", SURVEY[SURVEY.trust != 77])
    assert actual.metrics.n.item() == 6
    np.testing.assert_allclose(actual.coefficients.estimate, expected.coefficients.estimate)


@pytest.mark.parametrize(("shared_tokens", "token"), [({}, "NA"), ({"*": ["?"]}, "?")])
def test_column_tokens_extend_the_shared_tokens(shared_tokens, token):
    SURVEY.assign(
        trust=[0, token, "refused", 7, 10, 4, "77.0", 5],
        g=["a", "a", "a", "refused", "refused", "a", "a", "unknown"],
    ).to_csv("survey.csv", index=False)
    missing = {"trust": [77, "refused"], "g": "unknown", **shared_tokens}
    result = gramfit.fit("y ~ trust + g", "survey.csv", read={"missing": missing})
    assert result.metrics.n.item() == 4
    assert result.coefficients.term.tolist() == ["Intercept", "trust", "g[T.refused]"]


def test_saved_model_applies_codes_to_new_rows():
    gramfit.fit("y ~ trust + age", SURVEY, read=READ_OPTIONS).save("model.gramfit")
    predictions = gramfit.load("model.gramfit").predict(SURVEY).prediction
    assert predictions.isna().tolist() == (SURVEY.trust == 77).tolist()


def test_labeled_code_message_suggests_the_mapping():
    with pytest.raises(GramfitError, match=r"read\.missing: \{trust: \[77\]\}"):
        gramfit.fit("y ~ trust + age", write_survey("dta"))


@pytest.mark.parametrize("file_format", ["frame", "csv"])
def test_unknown_column_is_rejected(file_format):
    with pytest.raises(GramfitError, match="no column 'trusts'"):
        gramfit.fit("y ~ age", write_survey(file_format), read={"missing": {"trusts": 77}})


def test_columns_that_differ_only_in_case_are_rejected():
    with pytest.raises(GramfitError, match="'trust' matches several columns"):
        gramfit.fit("y ~ age", SURVEY.assign(Trust=SURVEY.age), read=READ_OPTIONS)
