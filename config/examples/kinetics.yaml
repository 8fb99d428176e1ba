# yaml-language-server: $schema=../schema.json

# Michaelis–Menten kinetics of three enzymes, and a test of whether two of them share their km.

datasets:
  kinetics:
    source: data/kinetics.csv

models:
  enzymes:
    dataset: kinetics
    formula: rate ~ conc
    curve: michaelis_menten
    by: enzyme
    hypotheses: {efficiency: vmax / km}
  mutant_a:
    dataset: kinetics
    where: enzyme != "mutant B"
    formula: rate ~ vmax * conc / (km + km_shift * (enzyme == "mutant A") + conc)
    parameters: {vmax: 100, km: 1, km_shift: 0}
