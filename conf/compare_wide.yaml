# Seven encoders on santander's 369 numeric fields; see docs/comparison.md.
source: {path: data/santander.csv.gz}
label: TARGET
key: [ID]
numeric: ["*"]
split: {column: split}
compare:
  encoders: [knots, field, quantile, ple_b, deer, plr, autodis]
  backbones: [dnn]
  seeds: [0, 1, 2]
  trials: 2
output: ../out/compare
