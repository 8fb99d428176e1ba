# yaml-language-server: $schema=../schema.json

datasets:
  workers: {source: data/schooling.csv}

models:
  # Within a region, wages do not depend on the county, so the best penalty drops most of those.
  wages:
    dataset: workers
    formula: log(wage) ~ educ + exper + female + urban + region + county
    lasso: path
    cv: 10
    predict: {dataset: workers, spec: best}
