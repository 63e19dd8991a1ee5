apiVersion: v1
kind: ConfigMap
metadata:
  name: harnessd
data:
  # Put your own agents here. Nodes read it as they start, so restart them after a change.
  harnessd.yaml: |
    agents:
      assistant:
        description: A general agent, on the first well-known provider that has a key in the secret.
