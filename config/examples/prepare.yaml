# yaml-language-server: $schema=../schema.json

# From two raw files to a panel regression: does last year's price cut a plant's use of energy?

datasets:
  prices:
    source: data/energy_prices.csv
  plants:
    source: data/energy_use.csv  # a row for each plant, and a column for each year
    panel: {unit: plant, time: year}
    id: [plant, year]
    steps:
      - stack: {columns: "20*", names: year, values: use}
      - join: {dataset: prices, by: [region, year]}
      - derive:
          large: mean(use, by=plant) > median(use)
    export: true
  regions:
    from: plants
    panel: {unit: region, time: year}
    steps:
      - collapse:
          by: [region, year]
          columns: {use: mean(use), price: mean(price)}

models:
  elasticity:
    dataset: plants
    formula: log(use) ~ lag(log(price)) | plant + year
    vcov: {cluster: plant}
    specs:
      all: {}
      large: {where: large}
      growth: {formula: diff(log(use)) ~ lag(diff(log(price))) | year}
  by_region:
    dataset: regions
    formula: log(use) ~ lag(log(price)) | region + year
