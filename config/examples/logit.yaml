# yaml-language-server: $schema=../schema.json

# A logistic regression, with average marginal effects and a table of odds ratios.

datasets:
  patients:
    source: data/patients.csv

models:
  relapse:
    dataset: patients
    formula: relapse ~ age + smoker + treatment
    family: binomial
    slopes: [age, treatment]
    cv: 10

tables:
  odds_ratios:
    models: [relapse]
    exponentiate: true
    statistic: interval
    drop: [Intercept]
    stats: [n, pseudo_r_squared, auc]
