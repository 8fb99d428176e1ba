# yaml-language-server: $schema=../schema.json

datasets:
  workers: {source: data/schooling.csv}

models:
  OLS:
    dataset: workers
    vcov: {cluster: county}
    specs:
      alone: {formula: log(wage) ~ educ}
      controls: {formula: log(wage) ~ educ + exper + I(exper^2/100) + female + urban}
  effects:
    dataset: workers
    vcov: {cluster: county}
    specs:
      region: {formula: log(wage) ~ educ + exper + I(exper^2/100) + female + urban + C(region)}
      county: {formula: log(wage) ~ educ + exper + I(exper^2/100) + female + urban | county}
  iv:
    dataset: workers
    formula: log(wage) ~ exper + I(exper^2/100) + female + urban | region | educ ~ near_college + tuition
    vcov: {cluster: county}
    specs:
      all: {}
      women:
        formula: log(wage) ~ exper + I(exper^2/100) + urban | region | educ ~ near_college + tuition
        where: female == 1

labels:
  log(wage): Log wage
  wage: Hourly wage
  educ: Years of schooling
  exper: Experience
  I(exper^2/100): {text: Experience²/100, latex: 'Experience$^2/100$'}
  female: Female
  urban: Urban
  region: Region
  county: County
  near_college: College nearby
  tuition: Tuition
  female == 1: Women
  n: Observations

tables:
  returns:
    models: [OLS, effects, iv]
    caption: Returns to schooling
    drop: [Intercept, region]
    stars: [0.1, 0.05, 0.01]
    stats: [n, clusters, y_mean, adj_r_squared, first_stage_f]
    notes: The data are simulated, with a true return of 0.08.
    labels:
      "OLS: alone": OLS
      "OLS: controls": OLS
      "effects: region": Fixed effects
      "effects: county": Fixed effects
      "iv: all": 2SLS
      "iv: women": 2SLS
  stages:
    models: iv
    caption: Both stages
    first_stage: true
    keep: [near_college, tuition, educ]
    labels: {all: Second stage, women: Second stage}
  summary:
    dataset: workers
    caption: Summary statistics
    columns: [wage, educ, exper, female, urban, region]
    digits: 2
  balance:
    dataset: workers
    caption: Workers who grew up near a college, and the others
    columns: [educ, exper, female, urban, region]
    by: near_college
    digits: 2
    stars: true
    labels: {"near_college[0]": "No", "near_college[1]": "Yes"}
