# yaml-language-server: $schema=../schema.json

# Claims per policy year. The counts are overdispersed, which the Poisson model's page reports.

datasets:
  policies:
    source: data/claims.csv

models:
  poisson:
    dataset: policies
    formula: claims ~ area + driver_age + offset(log(policy_years))
    family: poisson
  negative_binomial:
    dataset: policies
    formula: claims ~ area + driver_age + offset(log(policy_years))
    family: negative_binomial

tables:
  rate_ratios:
    models: [poisson, negative_binomial]
    exponentiate: true
    stats: [n, theta, aic]
