# The field in which kustomize replaces a WorkflowTemplate's image names.
images:
  - kind: WorkflowTemplate
    path: spec/templates/container/image
