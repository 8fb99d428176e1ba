"""An unpenalized logit by scikit-learn's Newton solver, which gives no standard errors."""

import polars as pl
from sklearn.linear_model import LogisticRegression

data = pl.read_csv("data.csv")
indicators = (
    (pl.col(name) == level).alias(f"{name}[T.{level}]")
    for name in ("region", "sector")
    for level in sorted(data[name].unique())[1:]
)
x = data.select(pl.col("^x.*$"), *indicators)
fit = LogisticRegression(C=float("inf"), solver="newton-cholesky").fit(x.to_numpy(), data["y"])
terms, estimates = ["Intercept", *x.columns], [*fit.intercept_, *fit.coef_[0]]
pl.DataFrame({"term": terms, "estimate": estimates}).write_csv("peer.csv")
