# Trains Pong. To serve a folder of policies instead, see serve/. Push the three images, name them below, and then:
#   deploy/make-secrets.sh deploy/kubernetes/secrets trainer policy
#   kubectl apply -k deploy/kubernetes
# Apply again after any change. When the run is finished, free the emulators' cores:
#   kubectl scale deployment env --replicas=0
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [trainer.yaml, replicas, env.yaml]
images:
  - { name: playfield-serve, newName: playfield-serve, newTag: 0.1.0 }
  - { name: playfield-env, newName: playfield-env, newTag: 0.1.0 }
  - { name: playfield-train, newName: playfield-train, newTag: 0.1.0 }
secretGenerator:
  - name: playfield
    files: [secrets/cert.pem, secrets/key.pem, secrets/trainer-token, secrets/policy-token]
    # The services reread these files, so a new secret need restart nothing.
    options: { disableNameSuffixHash: true }
patches:
  - target: { kind: Deployment, name: policy }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: "--trainer=trainer:50050" }
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-ca=/run/secrets/cert.pem }
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --trainer-token-file=/run/secrets/trainer-token }
