# yaml-language-server: $schema=../schema.json

# A logistic curve through an immunoassay's standards, and each sample's concentration.

datasets:
  elisa_standards:
    source: data/elisa_standards.csv
  elisa_samples:
    source: data/elisa_samples.csv
    id: sample

models:
  elisa:
    dataset: elisa_standards
    formula: density ~ conc
    curve: logistic4
    predict: {dataset: elisa_samples, invert: conc, replicates: sample}
