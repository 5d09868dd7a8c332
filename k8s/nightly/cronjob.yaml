apiVersion: batch/v1
kind: CronJob
metadata:
  name: sanitizer
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec: {}  # from ../job
