# NumEmbBench's protocol on Criteo's 45 million rows: 18 encoders x 9 backbones x 5 seeds. It has not been run in full.
# fieldwise compare conf/compare_published.yaml --set source.path=/data/criteo/train.txt
# Add --set 'compare.scalings=[zscore, raw]' for its raw-scale test.
# It differs in two ways: the split is by hash and not Criteo_x4's, and ranks come from validation AUC, not test.
source:
  path: train.txt
  options:
    sep: "\t"
    header: false
    columns: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
              C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
              C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
label: label
numeric: ["I*"]
categorical: ["C*"]
split: {valid: 0.1, test: 0.1}
statistics: {fill_missing: 0, min_count: 10, max_size: 10000000}
model: {dim: 16}
train: {batch_size: 4096, average: 0, patience: 2, plateau_factor: 0.1, precision: float32}
compare:
  trials: 1                         # the encoders' defaults are that benchmark's frozen winners
  encoders:
    - field
    - linear
    - linear_relu
    - {name: quantile, edges: published}
    - log_bucket
    - autodis
    - periodic
    - bspline
    - {name: ple_a, edges: published}
    - {name: ple_b, edges: published}
    - {name: ple_relu, edges: published, published: true}
    - plr
    - {name: deer, published: true}
    - narydis
    - narydis_lite
    - dae
    - daes_gate
    - daes_tran
  backbones: [dnn, wide_deep, {name: deepfm, published: true}, nfm, pnn, dcn, dcnv2, autoint, fibinet]
  scalings: [zscore]
  seeds: [2026, 2027, 2028, 2029, 2030]
output: ../out/criteo
