apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../job, cronjob.yaml]

# The Job becomes the template of the CronJob, and is not applied itself.
replacements:
  - source: {kind: Job, fieldPath: spec}
    targets:
      - select: {kind: CronJob}
        fieldPaths: [spec.jobTemplate.spec]
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: sanitizer
        annotations:
          config.kubernetes.io/local-config: "true"
