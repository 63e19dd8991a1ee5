apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: harnessd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: harnessd}
