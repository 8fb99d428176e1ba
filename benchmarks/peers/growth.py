"""Random intercepts and slopes by REML, with mixedlm-rs."""

import mixedlm_rs
import pandas as pd
import polars as pl

data = pl.read_csv("data.csv")
columns = {column.name: column.to_numpy() for column in data}
frame = pd.DataFrame(columns)
predictors = ["time", "x1", "x2", "x3", "x4", "x5"]
formula = f"y ~ {' + '.join(predictors)}"
fit = mixedlm_rs.mixedlm(formula, frame, groups=frame["subject"], re_formula="~time").fit()
terms = ["Intercept", *predictors]
pl.DataFrame({"term": terms, "estimate": fit.fe_params, "std_error": fit.bse_fe}).write_csv(
    "peer.csv"
)
