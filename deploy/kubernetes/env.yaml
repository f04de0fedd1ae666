# Clients go idle when the run is finished. Keep replicas x --envs near the trainer's --batch-rollouts.
apiVersion: apps/v1
kind: Deployment
metadata: { name: env }
spec:
  replicas: 2
  selector:
    matchLabels: { app: playfield-env }
  template:
    metadata:
      labels: { app: playfield-env }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: env
          image: playfield-env
          args:
            - env
            - --stay
            - --trainer=trainer:50050
            - --policy=policy:50051
            - --threads=1
            - --log-format=json
            - --tls-ca=/run/secrets/cert.pem
            - --trainer-token-file=/run/secrets/trainer-token
            - --policy-token-file=/run/secrets/policy-token
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: secrets
          secret:
            secretName: playfield
            items:
              - { key: cert.pem, path: cert.pem }
              - { key: trainer-token, path: trainer-token }
              - { key: policy-token, path: policy-token }
