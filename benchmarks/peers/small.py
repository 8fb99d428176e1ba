"""Forty models and gramfit's three figures for each, as one statsmodels and Matplotlib script."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
import yaml
from scipy.special import ndtri

DPI = 110


def save(figure: Any, name: str) -> None:
    figure.savefig(Path("figures") / f"{name}.png", dpi=DPI)
    plt.close(figure)


def draw_fit(name: str, fit: Any, data: Any) -> None:
    figure, axes = plt.subplots(figsize=(7, 4.8))
    if len(terms := list(fit.params.index[1:])) == 1:
        grid = np.linspace(data[terms[0]].min(), data[terms[0]].max(), 250)
        band = fit.get_prediction({terms[0]: grid}).summary_frame()
        axes.plot(data[terms[0]], data["y"], ".", label="Data")
        axes.plot(grid, band["mean"], label="Fit")
        axes.fill_between(grid, band["mean_ci_lower"], band["mean_ci_upper"], alpha=0.2)
        axes.set(xlabel=terms[0], ylabel="y", title=name)
        axes.legend(loc="upper left")
    else:
        axes.plot(fit.fittedvalues, data["y"], ".")
        axes.axline((data["y"].mean(),) * 2, slope=1)
        axes.set(xlabel="Fitted", ylabel="Observed", title=name)
    save(figure, f"{name}-fit")


def draw_diagnostics(name: str, fit: Any) -> None:
    influence = fit.get_influence()
    standardised, leverage = influence.resid_studentized_internal, influence.hat_matrix_diag
    quantiles = ndtri((np.arange(len(leverage)) + 0.5) / len(leverage))
    panels = (
        ("Residuals against fitted", "Fitted", "Residual", fit.fittedvalues, fit.resid),
        ("Normal Q-Q", "Quantile", "Standardised", quantiles, np.sort(standardised)),
        ("Scale-location", "Fitted", "Root", fit.fittedvalues, np.sqrt(abs(standardised))),
        ("Influence", "Leverage", "Standardised", leverage, standardised),
    )
    figure, grid = plt.subplots(2, 2, figsize=(7, 6), gridspec_kw={"hspace": 0.4, "wspace": 0.3})
    for axes, (title, x_label, y_label, x, y) in zip(grid.flat, panels):
        axes.plot(x, y, ".")
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
    grid[0, 0].axhline(0)
    grid[0, 1].plot(quantiles, quantiles)
    for row_index in np.argsort(-influence.cooks_distance[0])[:3]:
        grid[1, 1].text(leverage[row_index], standardised[row_index], str(row_index + 1))
    save(figure, f"{name}-diagnostics")


def draw_coefficients(name: str, fit: Any) -> None:
    figure, axes = plt.subplots(figsize=(7, 1.9))
    slopes = fit.params[1:]
    axes.errorbar(slopes, slopes.index, xerr=fit.conf_int()[1][1:] - slopes, fmt="o")
    axes.axvline(0)
    axes.set(xlabel="Estimate", title=name)
    save(figure, f"{name}-coefficients")


def main() -> None:
    plt.switch_backend("agg")
    Path("figures").mkdir(exist_ok=True)
    data, tables = pd.read_csv("data.csv"), []
    for name, model in yaml.safe_load(Path("config.yaml").read_text())["models"].items():
        fit = smf.ols(model["formula"], data).fit()
        columns = {"model": name, "term": fit.params.index, "estimate": fit.params}
        tables.append(pd.DataFrame(columns | {"std_error": fit.bse}))
        draw_fit(name, fit, data)
        draw_diagnostics(name, fit)
        draw_coefficients(name, fit)
    pd.concat(tables).to_csv("peer.csv", index=False)


if __name__ == "__main__":
    main()
