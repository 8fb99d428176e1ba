# yaml-language-server: $schema=../schema.json

# A gravity model by Poisson pseudo-maximum likelihood, which keeps the zero flows.

datasets:
  trade:
    source: data/trade.csv

models:
  gravity:
    dataset: trade
    family: poisson
    vcov: {cluster: origin^target}
    specs:
      distance:
        formula: flow ~ agreement + log(distance) | origin^year + target^year
      pairs:
        formula: flow ~ agreement | origin^year + target^year + origin^target
