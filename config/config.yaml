# yaml-language-server: $schema=schema.json
# Every key is described in README.md, beside this file.

datasets:
  penguins:
    source: data/penguins.csv
    drop_missing: true
  ramp:
    source: data/ramp.csv
  runge:
    source: data/runge.csv
  runge_curve:
    source: data/runge_curve.csv
  system:
    source: data/system.csv
  rows:
    source: data/rows.csv

models:
  # Body mass on one measurement, on two, and with a line for each species.
  bill:
    dataset: penguins
    formula: body_mass_g ~ bill_length_mm
  bill_and_flipper:
    dataset: penguins
    formula: body_mass_g ~ bill_length_mm + flipper_length_mm
  species:
    dataset: penguins
    formula: body_mass_g ~ flipper_length_mm + species
    vcov: HC3
    hypotheses:
      species_alike: ["`species[T.Chinstrap]` = 0", "`species[T.Gentoo]` = 0"]

  # A study: every subset of four controls, cross-validated; then a fit for each species.
  controls:
    dataset: penguins
    formula: body_mass_g ~ flipper_length_mm + $controls
    grid:
      controls: {subsets: [bill_length_mm, bill_depth_mm, species, sex]}
    cv: {folds: 10, seed: 0}
  per_species:
    dataset: penguins
    formula: body_mass_g ~ flipper_length_mm + sex
    by: species

  galileo:
    dataset: ramp
    formula: H ~ poly(D, 2, raw=True)

  # Overfitting: degree 8 passes through all nine points, and misses the true curve.
  overfit:
    dataset: runge
    formula: y ~ poly(x, 8, raw=True)
    holdout: runge_curve
  degrees:
    dataset: runge
    formula: y ~ poly(x, $degree, raw=True)
    grid:
      degree: [1, 2, 3, 4, 5, 6, 7, 8]
    holdout: runge_curve

  # The linear algebra itself.
  system:
    dataset: system
    formula: b ~ 0 + a1 + a2
    export: [design, normal_equations]
  projection:
    dataset: rows
    formula: y ~ 0 + x0 + x1 + x2
    export: [normal_equations, projection, fitted]
  three_rows:
    dataset: rows
    formula: y ~ 0 + x0 + x1 + x2
    where: observation <= 3

tables:
  body_mass:
    models: [bill, bill_and_flipper, species]
    labels:
      body_mass_g: Body mass (g)
      bill_length_mm: Bill length (mm)
      flipper_length_mm: Flipper length (mm)
      species[T.Chinstrap]: Chinstrap
      species[T.Gentoo]: Gentoo
    digits: 1
    stars: true
