# Installs picket for containerd on each node with the label picket/runtime=true. Its image is
# busybox with the binary at /picket: see docs/guides/kubernetes.md.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: picket-install, namespace: kube-system}
spec:
  selector: {matchLabels: {app: picket-install}}
  template:
    metadata: {labels: {app: picket-install}}
    spec:
      nodeSelector: {picket/runtime: "true"}
      automountServiceAccountToken: false
      hostPID: true
      volumes: [{name: host, hostPath: {path: /}}]
      initContainers:
      - name: install
        image: picket-install:0.1.0
        securityContext: {privileged: true}
        volumeMounts: [{name: host, mountPath: /host}]
        command:
        - sh
        - -ec
        - |
          binary=/usr/local/bin/picket
          cp /picket /host$binary.new
          mv /host$binary.new /host$binary
          before=$(cat /host/etc/containerd/config.toml || true)
          chroot /host $binary install containerd --write
          [ "$before" = "$(cat /host/etc/containerd/config.toml)" ] ||
            chroot /host systemctl restart containerd
      containers:
      - {name: idle, image: "picket-install:0.1.0", command: [sleep, "2147483647"]}
      terminationGracePeriodSeconds: 1
