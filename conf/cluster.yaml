# A nightly production run: Spark builds statistics and shards, and Horovod trains on its GPUs through Petastorm.
#   fieldwise run conf/cluster.yaml --date 2026-01-30
source:
  table: ads.clicks                 # a Delta table; its latest version is pinned for the whole job
  where: "surface = 'feed'"         # on partition columns only, so tasks still read the files themselves
label: clicked
key: [request_id]
numeric: ["user_*", "item_*", price]
categorical: [user_id, item_id, country, device]
window: {time: ts, days: 28, zone: America/New_York, label_delay_days: 1}
keep_negatives: 0.2                 # of the train rows only; served scores are corrected for it

statistics:
  sentinels: {price: [-1]}
  min_count: 20
  hash: {user_id: 2000000}

model:
  encoder: {name: deer, bins: 32}
  backbone: {name: dcnv2, hidden: [400, 400, 400]}

train:
  launcher: spark
  workers: 16                       # one for each GPU, on two hosts
  engine: horovod
  reader: petastorm
  epochs: 3                         # the default batch grows with the ranks, to 4,096 rows each

metrics: {group: user_id, slices: [country, device]}

spark:
  master: yarn                      # executors need Fieldwise installed, with all its extras and Horovod
  conf:
    spark.sql.catalogImplementation: hive
    spark.executor.instances: 2
    spark.executor.cores: 8
    spark.executor.memory: 8g
    spark.executor.memoryOverhead: 48g  # 6 GB for each rank: torch, CUDA, its batches and the compiler
    spark.executor.resource.gpu.amount: 8
    spark.executor.resource.gpu.discoveryScript: /opt/spark/examples/src/main/scripts/getGpusResources.sh
    spark.task.resource.gpu.amount: 1

output: s3://ads/fieldwise/clicks   # every host must reach this; never inside a table
