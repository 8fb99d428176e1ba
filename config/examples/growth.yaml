# yaml-language-server: $schema=../schema.json

# Growth curves: each chick has its own starting weight and its own rate of growth.

datasets:
  chicks:
    source: data/chicks.csv

models:
  intercepts:
    dataset: chicks
    formula: weight ~ week * diet + (1 | chick)
  growth:
    dataset: chicks
    formula: weight ~ week * diet + (week | chick)
    slopes: ["week | diet"]

tables:
  growth_curves:
    models: [intercepts, growth]
    stats: [n, marginal_r_squared, conditional_r_squared, bic]
