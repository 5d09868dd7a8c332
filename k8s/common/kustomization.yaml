# Resources shared by all deployments. Change the image name and the two S3 paths.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - name: sanitizer
    newName: registry.example.com/sanitizer  # with the tags cpu and gpu

configMapGenerator:
  - name: sanitizer
    literals:
      - SOURCE=s3://example-data/dataset
      - OUT=s3://example-results/dataset
      - SANITIZER_LOG=json
    options:
      disableNameSuffixHash: true  # kustomize does not update ConfigMap names in custom resources

resources:
  - service-account.yaml
  - network-policy.yaml
