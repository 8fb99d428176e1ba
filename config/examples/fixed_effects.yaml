# yaml-language-server: $schema=../schema.json

datasets:
  firms:
    source: data/firms.csv
    id: [firm, year]

models:
  panel:
    dataset: firms
    formula: output ~ size
    vcov: {cluster: firm}
    specs:
      pooled: {}
      firms: {formula: output ~ size | firm}
      two_way: {formula: output ~ size | firm + year}

  event_study:
    dataset: firms
    formula: output ~ size + i(event_time, treated, ref=-1) | firm + year
    vcov: {cluster: firm}
    export: [fitted]
    hypotheses:
      no_pre_trend:
        - "`event_time[-5]:treated` = 0"
        - "`event_time[-4]:treated` = 0"
        - "`event_time[-3]:treated` = 0"
        - "`event_time[-2]:treated` = 0"
