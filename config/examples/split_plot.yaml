# yaml-language-server: $schema=../schema.json

# A split plot: each block has a whole plot for each irrigation, divided among the varieties.
# Irrigation is tested against the variation among whole plots, with 8 degrees of freedom.

datasets:
  barley:
    source: data/barley.csv

models:
  harvest:
    dataset: barley
    formula: harvest ~ irrigation * variety + (1 | block / plot)
    means: [irrigation, variety]
