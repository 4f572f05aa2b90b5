apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: picket
handler: picket
overhead:
  podFixed:
    memory: 16Mi
scheduling:
  nodeSelector:
    picket/runtime: "true"
