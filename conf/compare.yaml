# All the encoders on two real tables; docs/comparison.md has the results, and says what `data` must hold.
source: {path: data/adult.csv.gz}
label: label
numeric: [age, fnlwgt, education_num, "capital_*", hours_per_week]
categorical: ["*"]
split: {column: split}
metrics: {slices: [sex]}
compare:
  datasets:
    adult: {}                       # the data above
    criteo:                         # each key replaces the one above
      source: {path: data/criteo.csv.gz}
      numeric: ["I*"]
      categorical: ["C*"]
      metrics: {}
  encoders: all
  backbones: [dnn, {name: deepfm, published: true}]
  seeds: [0, 1, 2]
output: ../out/compare
