apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: picket
handler: picket
scheduling:
  nodeSelector:
    picket/runtime: "true"
