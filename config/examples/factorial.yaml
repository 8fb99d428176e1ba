# yaml-language-server: $schema=../schema.json

# Which factors matter for a penguin's mass, what is each group's mean, and which pairs differ?

datasets:
  penguins:
    source: data/penguins.csv

models:
  mass:
    dataset: penguins
    formula: body_mass_g ~ species * sex
    anova: 3
    means: [species, species | sex]

  at_equal_size:
    dataset: penguins
    formula: body_mass_g ~ species * flipper_length_mm + sex
    anova: 2
    means: species
    slopes: flipper_length_mm
