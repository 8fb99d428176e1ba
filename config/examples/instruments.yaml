# yaml-language-server: $schema=../schema.json

datasets:
  workers: {source: data/schooling.csv}

models:
  # Ability raises both schooling and wages, so this overstates the true return of 0.08.
  ols:
    dataset: workers
    formula: log(wage) ~ exper + I(exper^2/100) + female + urban + educ | region
    vcov: {cluster: county}

  iv:
    dataset: workers
    formula: log(wage) ~ exper + I(exper^2/100) + female + urban | region | educ ~ near_college + tuition
    vcov: {cluster: county}
