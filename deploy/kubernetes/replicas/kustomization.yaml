# The policy servers, with no source of policies. The folder above, and ../serve, each give them one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [policy.yaml]
