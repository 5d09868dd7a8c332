apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [workflow-template.yaml, executor-role.yaml]
components: [../common]
configurations: [images.yaml]
