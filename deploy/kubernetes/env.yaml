# Clients exit 0 when the run is finished. Keep parallelism x --envs near the trainer's --batch-rollouts.
apiVersion: batch/v1
kind: Job
metadata: { name: env }
spec:
  parallelism: 2
  backoffLimit: 100
  template:
    metadata:
      labels: { app: playfield-env }
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      containers:
        - name: env
          image: playfield-serve
          args:
            - env
            - --trainer=trainer:50050
            - --policy=policy:50051
            - --threads=1
            - --log-format=json
            - --tls-ca=/run/secrets/cert.pem
            - --trainer-token-file=/run/secrets/trainer-token
            - --policy-token-file=/run/secrets/policy-token
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets, readOnly: true }
      volumes:
        - name: secrets
          secret:
            secretName: playfield
            items:
              - { key: cert.pem, path: cert.pem }
              - { key: trainer-token, path: trainer-token }
              - { key: policy-token, path: policy-token }
