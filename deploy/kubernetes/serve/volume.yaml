# Every replica reads it, and your sync writes it, so it needs a storage class that several nodes can mount. Without
# one, make `policies` an emptyDir in kustomization.yaml and add a sidecar that syncs it from a bucket.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: playfield-policies }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 1Gi } }
