# Is AutoDis worth more than hard buckets? On Criteo's file; put your own source and fields in its place.
# fieldwise compare conf/compare_buckets.yaml --set source.path=/data/criteo/train.txt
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
compare:
  encoders:
    - {name: quantile, bins: 100}
    # log1p keeps the order of the values, so it moves no train row to another bucket: expect a tie.
    - {name: quantile, bins: 100, scaling: log1p}
    - autodis
  backbones: [dnn, deepfm]
  seeds: [0, 1, 2]
output: ../out/criteo
