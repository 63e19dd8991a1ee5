apiVersion: apps/v1
kind: Deployment
metadata:
  name: harnessd
spec:
  replicas: 2
  strategy:
    # A rollout adds one node, so leave room in Postgres for its connections.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: harnessd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: harnessd}
    spec:
      # The sleep below, `runs.shutdown_grace`, and time to hand the runs back.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: harnessd}
      containers:
        - name: harnessd
          # Build it from the Dockerfile, and push it to your own registry.
          image: registry.example.com/harnessd:0.2.0
          ports:
            - {name: http, containerPort: 8123}
          env:
            - {name: HARNESSD_CONFIG, value: /config/harnessd.yaml}
            # Named, so that no pod starts without it and keeps its data to itself in SQLite.
            - name: HARNESSD_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: harnessd, key: HARNESSD_DATABASE_URL}
          # Every entry of the secret becomes a variable.
          envFrom:
            - secretRef: {name: harnessd}
          startupProbe:
            # A node answers once it has migrated the database.
            httpGet: {path: /ok, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /ok, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # SIGTERM closes the port at once, and the service needs a moment to stop using it.
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: harnessd}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
