# A Job, because the trainer exits 0 only when the run is finished. An evicted pod checkpoints and exits 143, and the
# next resumes.
apiVersion: batch/v1
kind: Job
metadata: { name: trainer }
spec:
  backoffLimit: 20
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: { app: playfield-trainer }
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: trainer
          image: playfield-train
          args:
            - trainer
            - pong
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
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { memory: 4Gi }
          startupProbe: { httpGet: { path: /livez, port: 8050 }, periodSeconds: 1, failureThreshold: 120 }
          livenessProbe: { httpGet: { path: /livez, port: 8050 }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: 8050 }, periodSeconds: 2, timeoutSeconds: 5 }
          volumeMounts:
            - { name: run, mountPath: /srv }
            - { name: secrets, mountPath: /run/secrets, readOnly: true }
      volumes:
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
metadata: { name: trainer }
spec:
  selector: { app: playfield-trainer }
  ports: [{ name: grpc, port: 50050 }]
