# The nightly run on Kubernetes, with Spark and training in one pod.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fieldwise-nightly
spec:
  schedule: "0 4 * * *"
  timeZone: America/New_York          # as in the config's `window`
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 68400    # ends before midnight, so that every retry has the same date
      backoffLimit: 60                # exit codes 1 and 3 are retried, at most six minutes apart
      podFailurePolicy:
        rules:
          - action: FailJob           # bad input, or a gate: a retry cannot help
            onExitCodes: {operator: In, values: [2, 4]}
          - action: Ignore            # preempted: the next pod resumes from the checkpoint
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: fieldwise
              image: fieldwise:0.1.0  # yours, with Java and the jars that `fieldwise doctor --fetch` gets
              command: [fieldwise, run, /etc/fieldwise/nightly.yaml, --result, "s3://ads/fieldwise/result.json"]
              envFrom: [{secretRef: {name: fieldwise-s3}}]
              resources:
                limits: {memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts: [{name: config, mountPath: /etc/fieldwise}]
          volumes: [{name: config, configMap: {name: fieldwise}}]
