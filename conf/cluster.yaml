# A production set-up: Spark builds statistics and shards on a cluster, and Horovod trains through Petastorm.
#   on a Spark client:  fieldwise shards conf/cluster.yaml
#   on the GPU host:    fieldwise run conf/cluster.yaml --shards <the table that it printed>
source:
  table: ads.clicks                 # a Delta table; its latest version is pinned for the whole job
  where: "day >= '2026-01-01'"      # on partition columns only, so tasks still read the files themselves
label: clicked
key: [request_id]
numeric: ["user_*", "item_*", price]
categorical: [user_id, item_id, country, device]
split: {time: ts, valid_from: 2026-01-28, test_from: 2026-01-29}
keep_negatives: 0.2                 # of the train rows only; served scores are corrected for it

statistics:
  sentinels: {price: [-1]}
  min_count: 20
  hash: {user_id: 2000000}

model:
  encoder: {name: deer, bins: 32}
  backbone: {name: dcnv2, hidden: [400, 400, 400]}

train:
  workers: 8                        # one for each GPU
  engine: horovod
  reader: petastorm
  batch_size: 16384                 # over all ranks
  epochs: 3

metrics: {group: user_id, slices: [country, device]}

spark:
  master: yarn                      # executors need Fieldwise installed, with its `spark` extra
  conf:
    spark.sql.catalogImplementation: hive
    spark.executor.memory: 8g
    spark.executor.memoryOverhead: 8g   # the Python workers do the arithmetic

output: /shared/fieldwise/clicks    # executors and the GPU host must all reach this; never inside a table
