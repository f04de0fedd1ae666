# Trains Pong with each service in a container.
#   deploy/make-secrets.sh deploy/secrets trainer policy
#   docker compose -f deploy/compose.yaml up --build
name: playfield

services:
  trainer:
    build: { context: .., dockerfile: deploy/Dockerfile, target: train }
    command:
      - trainer
      - pong
      - --run-dir=/srv/pong
      - --listen=0.0.0.0:50050
      - --tls-cert=/run/secrets/cert.pem
      - --tls-key=/run/secrets/key.pem
      - --trainer-token-file=/run/secrets/trainer-token
    secrets: [cert.pem, key.pem, trainer-token]
    volumes: [runs:/srv]
    restart: on-failure
    stop_grace_period: 2m

  policy:
    build: { context: .., dockerfile: deploy/Dockerfile, target: serve }
    command:
      - serve
      - --trainer=trainer:50050
      - --listen=0.0.0.0:50051
      - --tls-cert=/run/secrets/cert.pem
      - --tls-key=/run/secrets/key.pem
      - --tls-ca=/run/secrets/cert.pem
      - --trainer-token-file=/run/secrets/trainer-token
      - --policy-token-file=/run/secrets/policy-token
    secrets: [cert.pem, key.pem, trainer-token, policy-token]
    restart: on-failure
    stop_grace_period: 30s

  env:
    build: { context: .., dockerfile: deploy/Dockerfile, target: env }
    command:
      - env
      - --trainer=trainer:50050
      - --policy=policy:50051
      - --tls-ca=/run/secrets/cert.pem
      - --trainer-token-file=/run/secrets/trainer-token
      - --policy-token-file=/run/secrets/policy-token
    secrets: [cert.pem, trainer-token, policy-token]
    restart: on-failure

volumes:
  runs:

secrets:
  cert.pem: { file: secrets/cert.pem }
  key.pem: { file: secrets/key.pem }
  trainer-token: { file: secrets/trainer-token }
  policy-token: { file: secrets/policy-token }
