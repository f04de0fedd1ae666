# Push the two images, name them below, and then:
#   deploy/make-secrets.sh deploy/kubernetes/secrets trainer policy
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [trainer.yaml, policy.yaml, env.yaml]
images:
  - { name: playfield-serve, newName: playfield-serve, newTag: 0.1.0 }
  - { name: playfield-train, newName: playfield-train, newTag: 0.1.0 }
secretGenerator:
  - name: playfield
    files: [secrets/cert.pem, secrets/key.pem, secrets/trainer-token, secrets/policy-token]
