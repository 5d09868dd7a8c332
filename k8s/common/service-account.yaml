# Attach the IAM role with an EKS Pod Identity association, or with the annotation.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sanitizer
  # annotations:
  #   eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/sanitizer
