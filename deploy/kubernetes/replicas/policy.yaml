apiVersion: apps/v1
kind: Deployment
metadata: { name: policy }
spec:
  selector:
    matchLabels: { app: playfield-policy }
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  template:
    metadata:
      labels: { app: playfield-policy }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8051", prometheus.io/path: /metrics }
    spec:
      # 5 s of draining, and at most 20 s for calls in flight.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: policy
          image: playfield-serve
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:8051
            - --threads=1
            - --drain-seconds=5
            - --max-age-seconds=30
            - --log-format=json
            - --tls-cert=/run/secrets/cert.pem
            - --tls-key=/run/secrets/key.pem
            - --policy-token-file=/run/secrets/policy-token
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 8051 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          startupProbe: { httpGet: { path: /livez, port: 8051 }, periodSeconds: 1, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /livez, port: 8051 }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: 8051 }, periodSeconds: 1, timeoutSeconds: 2 }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: secrets, secret: { secretName: playfield } }
---
# Headless: the name stands for every ready replica, and clients spread their calls over them. They look the name up
# again when a connection ages out.
apiVersion: v1
kind: Service
metadata:
  name: policy
  labels: { app: playfield-policy }
spec:
  clusterIP: None
  selector: { app: playfield-policy }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: metrics, port: 8051, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: policy }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: playfield-policy }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: { name: policy }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: policy }
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 60 } }
