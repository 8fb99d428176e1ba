# yaml-language-server: $schema=../schema.json
# Fetches its data once, into data/downloads; later runs work offline.
# To pin a file, add the `sha256` that results/provenance/checksums.csv gives for it.

datasets:
  penguins:
    source: https://marksmath.org/data/penguins.csv
    drop_missing: true
  ramp:
    source: https://marksmath.org/data/galileos_ramp.csv

models:
  culmen:
    dataset: penguins
    formula: body_mass_g ~ culmen_length_mm
  culmen_and_flipper:
    dataset: penguins
    formula: body_mass_g ~ culmen_length_mm + flipper_length_mm
  galileo:
    dataset: ramp
    formula: H ~ poly(D, 2, raw=True)
