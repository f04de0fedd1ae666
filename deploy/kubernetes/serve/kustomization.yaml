# Serves the policies in a volume. Push the serving image, name it below, and then:
#   deploy/make-secrets.sh deploy/kubernetes/serve/secrets policy
#   kubectl apply -k deploy/kubernetes/serve
# The replicas become ready when something has put a policy in the volume. Apply again after any change.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../replicas, volume.yaml]
images:
  - { name: playfield-serve, newName: playfield-serve, newTag: 0.1.0 }
secretGenerator:
  - name: playfield
    files: [secrets/cert.pem, secrets/key.pem, secrets/policy-token]
    # The servers reread these files, so a new secret need restart nothing.
    options: { disableNameSuffixHash: true }
patches:
  - target: { kind: Deployment, name: policy }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/args/1, value: /srv/policies }
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: { name: policies, mountPath: /srv/policies, readOnly: true }
      - op: add
        path: /spec/template/spec/volumes/-
        value: { name: policies, persistentVolumeClaim: { claimName: playfield-policies, readOnly: true } }
