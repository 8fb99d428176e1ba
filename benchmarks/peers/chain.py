"""Worker, firm and year effects on a ring of firms, by pyfixest's LSMR solver."""

import pandas as pd
import polars as pl
import pyfixest

# Polars reads quicker than pandas, but its own conversion would need PyArrow.
data = pd.DataFrame({column.name: column.to_numpy() for column in pl.read_csv("data.csv")})
slopes = " + ".join(name for name in data.columns if name.startswith("x"))
fit = pyfixest.feols(
    f"y ~ {slopes} | worker + firm + year",
    data,
    vcov={"CRV1": "worker"},
    demeaner=pyfixest.LsmrDemeaner(),
)
table = fit.tidy().rename(columns={"Estimate": "estimate", "Std. Error": "std_error"})
table[["estimate", "std_error"]].to_csv("peer.csv", index_label="term")
