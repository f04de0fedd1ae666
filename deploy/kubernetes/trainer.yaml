# An evicted pod checkpoints, and the next resumes. Not a Job, which no second `apply` may change. And with --stay the
# trainer outlasts its run, so a replica that starts later still gets the policy.
apiVersion: apps/v1
kind: Deployment
metadata: { name: trainer }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: playfield-trainer }
  template:
    metadata:
      labels: { app: playfield-trainer }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8050", prometheus.io/path: /metrics }
    spec:
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: trainer
          image: playfield-train
          args:
            - trainer
            - pong
            - --stay
            - --batch-rollouts=32
            - --envs=16
            - --threads=2
            - --run-dir=/srv/pong
            - --listen=0.0.0.0:50050
            - --http=0.0.0.0:8050
            - --log-format=json
            - --tls-cert=/run/secrets/cert.pem
            - --tls-key=/run/secrets/key.pem
            - --trainer-token-file=/run/secrets/trainer-token
          ports:
            - { name: grpc, containerPort: 50050 }
            - { name: metrics, containerPort: 8050 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 4Gi }
          startupProbe: { httpGet: { path: /livez, port: 8050 }, periodSeconds: 1, failureThreshold: 120 }
          livenessProbe: { httpGet: { path: /livez, port: 8050 }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: 8050 }, periodSeconds: 2, timeoutSeconds: 5 }
          volumeMounts:
            - { name: run, mountPath: /srv }
            - { name: secrets, mountPath: /run/secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: run, persistentVolumeClaim: { claimName: playfield-run } }
        - { name: secrets, secret: { secretName: playfield } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: playfield-run }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 2Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: trainer
  labels: { app: playfield-trainer }
spec:
  selector: { app: playfield-trainer }
  ports:
    - { name: grpc, port: 50050, targetPort: grpc }
    - { name: metrics, port: 8050, targetPort: metrics }
