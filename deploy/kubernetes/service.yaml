apiVersion: v1
kind: Service
metadata:
  name: harnessd
spec:
  selector: {app.kubernetes.io/name: harnessd}
  ports:
    - {name: http, port: 8123, targetPort: http}
