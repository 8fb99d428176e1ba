# yaml-language-server: $schema=../schema.json

# A curve through standards with known errors, and the concentration of each unknown sample.

datasets:
  standards:
    source: data/standards.csv
  unknowns:
    source: data/unknowns.csv
    id: sample

models:
  assay:
    dataset: standards
    formula: absorbance ~ conc + I(conc**2)
    weights: {sigma: error}
    predict: {dataset: unknowns, invert: conc}
