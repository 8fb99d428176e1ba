# yaml-language-server: $schema=../schema.json

datasets:
  sheet: {source: data/samples.csv}
  samples:
    source: data/expression.tsv  # a row for each gene, and a column for each sample
    steps:
      - transpose: {names: gene, into: sample}
      - join: {dataset: sheet, by: sample}

models:
  genes:
    dataset: samples
    formula: columns("G0*") ~ treatment + batch
    focus: treatment
