# yaml-language-server: $schema=../schema.json

datasets:
  states: {source: data/reforms.csv}

models:
  # `reform` is the year in which a state's reform began, and is empty if it had none.
  event_study:
    dataset: states
    formula: employment ~ income + sunab(reform, year) | state + year
    vcov: {cluster: state}
    hypotheses:
      no_pre_trend: ["`year[-4]` = 0", "`year[-3]` = 0", "`year[-2]` = 0"]

  errors:
    dataset: states
    formula: employment ~ income | state + year
    specs:
      by_state: {vcov: {cluster: state}}
      by_region_year: {vcov: {cluster: region^year}}
      newey_west: {vcov: {newey_west: 2, time: year, unit: state}}
      driscoll_kraay: {vcov: {driscoll_kraay: 2, time: year}}
