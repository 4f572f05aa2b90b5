#!/bin/bash
# picket as a Kubernetes RuntimeClass handler behind containerd's stock shim, on one node.
# shellcheck disable=SC2016,SC2317 # containers expand their own scripts; checks are called by name
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"

NODE_IP=10.88.0.1
CNI_BIN=/usr/lib/cni
TOOLS="etcd kube-apiserver kube-scheduler kubelet kubectl containerd ctr openssl $CNI_BIN/bridge"

DRIVER=cgroupfs USES_SYSTEMD=false
[ -z "${PICKET_IN_VM:-}" ] || DRIVER=systemd USES_SYSTEMD=true

prepare_node() {
	local setting
	private_etc
	hostname node-1
	# kubelet insists on these machine-wide settings: show it dummies.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 \
		kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 \
		kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"/run/sysctl.${setting//\//.}"
		mount --bind "/run/sysctl.${setting//\//.}" "/proc/sys/${setting%=*}"
	done
	# A user namespace may mount proc only if an uncovered one exists.
	mkdir /run/uncovered-proc
	mount -t proc proc /run/uncovered-proc
	mount --make-rshared /

	ip link add cni0 address 02:00:00:00:00:01 type bridge
	ip addr add "$NODE_IP/24" dev cni0
	ip link set cni0 up
}

write_files() {
	local token
	mkdir cni
	make_image pause '["sleep","2147483647"]'

	openssl genrsa -out sa.key 2048 2>/dev/null
	token=$(openssl rand -hex 16)
	echo "$token,admin,admin,system:masters" >tokens.csv
	cat >kubeconfig <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
		users: [{name: u, user: {token: "$token"}}]
		contexts: [{name: x, context: {cluster: c, user: u}}]
		current-context: x
	END
	cat >cni/10-bridge.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
		 "isGateway": true, "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}],
		 "ranges": [[{"subnet": "${NODE_IP%.*}.0/24", "gateway": "$NODE_IP"}]]}}]}
	END
	# The default handler is /bin/false, so a pod can only run through the RuntimeClass.
	mkdir -p /etc/containerd
	cat >/etc/containerd/config.toml <<-END
		version = 2
		[plugins."io.containerd.internal.v1.opt"]
		path = "/var/lib/containerd-opt"
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/pause:test"
		disable_apparmor = true
		restrict_oom_score_adj = true
		[plugins."io.containerd.grpc.v1.cri".cni]
		bin_dir = "$CNI_BIN"
		conf_dir = "$WORK/cni"
		[plugins."io.containerd.grpc.v1.cri".containerd]
		default_runtime_name = "none"
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.none]
		runtime_type = "io.containerd.runc.v2"
		options = {BinaryName = "/bin/false", SystemdCgroup = $USES_SYSTEMD}
	END
	cat >kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		address: $NODE_IP
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		cgroupDriver: $DRIVER
		failCgroupV1: false
		failSwapOn: false
		protectKernelDefaults: true
		oomScoreAdj: 0
		makeIPTablesUtilChains: false
		hairpinMode: none
		resolvConf: ""
		volumePluginDir: /var/lib/kubelet/volume-plugins
		syncFrequency: 2s
		imageGCHighThresholdPercent: 100
		evictionHard: {memory.available: 1Mi}
	END
	cat >defaults.yaml <<-'END' # what a controller manager would make
		apiVersion: v1
		kind: ServiceAccount
		metadata: {name: default}
		---
		apiVersion: v1
		kind: ConfigMap
		metadata: {name: kube-root-ca.crt}
		data: {ca.crt: unused}
	END
	cat >objects.yaml <<-'END'
		apiVersion: v1
		kind: ConfigMap
		metadata: {name: settings}
		data: {colour: red}
		---
		apiVersion: v1
		kind: Pod
		metadata: {name: pair}
		spec:
		  runtimeClassName: picket
		  dnsPolicy: Default
		  terminationGracePeriodSeconds: 10
		  volumes:
		  - {name: settings, configMap: {name: settings}}
		  - {name: data, emptyDir: {}}
		  - {name: ram, emptyDir: {medium: Memory}}
		  - {name: host, hostPath: {path: /run/host-volume, type: DirectoryOrCreate}}
		  initContainers:
		  - name: init
		    image: localhost/busybox:test
		    imagePullPolicy: Never
		    command: [sh, -c, 'echo from-init >/data/index.html']
		    volumeMounts: [{name: data, mountPath: /data}]
		  containers:
		  - name: web
		    image: localhost/busybox:test
		    imagePullPolicy: Never
		    command:
		    - sh
		    - -c
		    - |
		      trap 'echo term >/host/web; exit 0' TERM
		      echo web-out; echo web-err >&2
		      httpd -f -p 8080 -h /data &
		      wait
		    resources: {limits: {memory: 256Mi}}
		    readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 3}
		    volumeMounts:
		    - {name: data, mountPath: /data}
		    - {name: ram, mountPath: /ram}
		    - {name: host, mountPath: /host}
		  - name: side
		    image: localhost/busybox:test
		    imagePullPolicy: Never
		    command:
		    - sh
		    - -c
		    - |
		      trap 'exit 0' TERM
		      echo side-out
		      until [ -e /tmp/quit ]; do sleep 0.2; done
		      printf goodbye >/dev/termination-log
		      exit 42
		    env: [{name: GREETING, value: hello}]
		    securityContext: {runAsUser: 1000, runAsGroup: 2000, seccompProfile: {type: RuntimeDefault}}
		    readinessProbe: {exec: {command: [test, -s, /settings/colour]}, periodSeconds: 2, timeoutSeconds: 3}
		    volumeMounts:
		    - {name: data, mountPath: /data}
		    - {name: ram, mountPath: /ram}
		    - {name: settings, mountPath: /settings}
	END
	cat >hog.yaml <<-'END'
		apiVersion: v1
		kind: Pod
		metadata: {name: hog}
		spec:
		  runtimeClassName: picket
		  dnsPolicy: Default
		  restartPolicy: Never
		  containers:
		  - name: hog
		    image: localhost/busybox:test
		    imagePullPolicy: Never
		    command: [sh, -c, 'sleep 1; exec dd if=/dev/zero of=/dev/null bs=512M count=1']
		    resources: {limits: {memory: 128Mi}}
	END
}

# ---------------------------------------------------------------- the checks

k() { timeout 20 kubectl "$@"; }
in_web() { k exec pair -c web -- sh -c "$1"; }
in_side() { k exec pair -c side -- sh -c "$1"; }
field_of() { k get pod "$1" -o json | jq -r ".status.containerStatuses[] | select(.name == \"$2\") | $3"; }

keep_logs() {
	k get pods,events -o yaml >/var/log/objects.yaml 2>&1
	tail -v -n 200 /run/containerd/*.task/k8s.io/*/log.json >/var/log/runtime.log 2>&1
}

daemon_containerd() { exec containerd; }
ready_containerd() { within 20 ctr version; }

start_cluster() {
	etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
		--advertise-client-urls http://127.0.0.1:2379 \
		--listen-peer-urls http://127.0.0.1:2380 >/var/log/etcd.log 2>&1 &
	kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
		--advertise-address "$NODE_IP" --cert-dir "$WORK/certs" --token-auth-file tokens.csv \
		--authorization-mode AlwaysAllow --service-cluster-ip-range 10.96.0.0/24 \
		--service-account-issuer test --service-account-key-file sa.key \
		--service-account-signing-key-file sa.key \
		--disable-admission-plugins TaintNodesByCondition \
		--kubelet-preferred-address-types InternalIP >/var/log/apiserver.log 2>&1 &
	systemctl restart containerd && ctr -n k8s.io images import pause.tar &&
		ctr -n k8s.io images import busybox.tar &&
		make_image manual '["sh"]' busybox:1.37 && ctr -n k8s.io images import manual.tar &&
		within 60 k get --raw /readyz && within 20 k apply -f defaults.yaml || return
	kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
		>/var/log/scheduler.log 2>&1 &
	kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$NODE_IP" \
		>/var/log/kubelet.log 2>&1 &
	within 40 prints True k get node node-1 -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'
}

start_pod() {
	k apply -f objects.yaml || return
	timeout 50 kubectl wait --for condition=Ready --timeout 45s pod/pair && return
	k get pod pair
	k get events -o 'jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}' | tail -n 8
	return 1
}

sorted_logs() { k logs pair -c "$1" | sort | xargs; }
exec_status() { in_web "$1"; echo $?; }
exec_stdin() { echo piped | k exec -i pair -c web -- cat; }
exec_tty() {
	on_terminal "kubectl exec -it pair -c web -- sh -c 'test -t 0 && echo is-a-tty'" | grep is-a-tty
}
shared() { in_web "echo shared >$1/note" && prints shared in_side "cat $1/note"; }
pod_ip_answers() { prints from-init fetch "http://$(k get pod pair -o 'jsonpath={.status.podIP}'):8080/"; }

port_forward() {
	kubectl port-forward --address 127.0.0.1 pod/pair 18080:8080 &
	local pid=$! status
	within 10 prints from-init fetch http://127.0.0.1:18080/
	status=$?
	kill "$pid"
	return "$status"
}

node_answers() {
	busybox httpd -f -p "$NODE_IP:8081" -h /run/host-volume &
	local pid=$! status
	echo from-node >/run/host-volume/index.html
	within 5 prints from-node in_side "wget -qO- http://$NODE_IP:8081/"
	status=$?
	kill "$pid"
	return "$status"
}

config_update() {
	k patch configmap settings -p '{"data":{"colour":"blue"}}' &&
		within 20 prints blue in_side 'cat /settings/colour'
}

container_id() { field_of pair "$1" '.containerID | sub(".*//"; "")'; }

# What a probe timeout does: the shim sends SIGKILL straight to the exec's host pid.
exec_kill() {
	local id
	id=$(container_id web)
	timeout 20 ctr -n k8s.io tasks exec --exec-id victim "$id" sleep 987 &
	within 5 prints 1 in_web 'ps | grep -c "[s]leep 987"' &&
		timeout 10 ctr -n k8s.io tasks kill --exec-id victim -s KILL "$id" &&
		within 5 prints 0 in_web 'ps | grep -c "[s]leep 987" || :'
}

has_stats() { timeout 10 ctr -n k8s.io tasks metrics "$(container_id web)" | grep -E '^memory.usage(_in_bytes)? +[1-9]'; }

side_exits() {
	in_side 'touch /tmp/quit' # the exec may be killed along with its container
	within 25 prints '42 goodbye' field_of pair side '.lastState.terminated | "\(.exitCode) \(.message)"'
}

side_restarts() {
	within 25 prints '1 true' field_of pair side '"\(.restartCount) \(.ready)"' &&
		prints '0 true' field_of pair web '"\(.restartCount) \(.ready)"'
}

out_of_memory() {
	k apply -f hog.yaml &&
		within 25 prints '137 OOMKilled' field_of hog hog '.state.terminated | "\(.exitCode) \(.reason)"'
}

delete_pods() { timeout 30 kubectl delete pods --all && prints term cat /run/host-volume/web; }

remains() {
	ctr -n k8s.io tasks list -q
	ip -o link show type veth
	find /sys/fs/cgroup/{memory/kubepods,kubepods.slice} -type d -regex '.*[/-]pod[^/]*' 2>/dev/null
	findmnt -rn -o TARGET | grep -E '^/run/(netns/|containerd/|picket/)'
	[ $DRIVER = cgroupfs ] || { pgrep -l 'picket|containerd-shim'; return 0; } # among a machine's
	ps -e -o pid=,stat=,args= | awk -v ours="^($1)\$" '$1 !~ ours && $3 != "bash" && $3 != "ps" && $3 != "awk"'
}

scenario() {
	prepare_node
	write_files
	export KUBECONFIG=$WORK/kubeconfig

	check "the node is ready" start_cluster || { tail -n 5 /var/log/*.log; return; }
	check "the start page's examples work" follows start.md kubernetes || { keep_logs; return; }
	check "the guide's examples work" follows guides/kubernetes.md kubernetes
	rm -f /etc/picket.conf
	local daemons
	daemons=$(jobs -p | paste -sd'|')\|$(cat /run/containerd.restartable)
	check "init container, HTTP probe and exec probe make the pod ready" start_pod || {
		keep_logs
		return
	}

	check "the pod has the class's overhead" prints 16Mi k get pod pair -o 'jsonpath={.spec.overhead.memory}'
	check "logs hold stdout and stderr" within 5 prints 'web-err web-out' sorted_logs web
	check "each container has its own log" within 5 prints side-out sorted_logs side
	check "exec has the user, environment and hostname" prints '1000 2000 hello pair' \
		in_side 'echo $(id -u) $(id -g) $GREETING $(hostname)'
	check "exec returns its exit status" prints 7 exec_status 'exit 7'
	check "exec killed by a signal returns 128+n" prints 137 exec_status 'kill -KILL $$'
	check "exec reads stdin to its end" prints piped exec_stdin
	check "exec gets a terminal" exec_tty
	check "killing an exec's host pid ends it in the container" exec_kill
	check "containers have separate pid namespaces" prints 0 in_side 'ps | grep -c "[h]ttpd" || :'
	check "containers have separate root filesystems" eval 'in_web "touch /tmp/mine" && in_side "test ! -e /tmp/mine"'
	check "emptyDir is shared" shared /data
	check "memory emptyDir is shared" shared /ram
	check "/dev/shm is shared" shared /dev/shm
	check "containers share localhost" prints from-init in_side 'wget -qO- http://127.0.0.1:8080/'
	check "the node reaches the pod" pod_ip_answers
	check "the pod reaches the node" node_answers
	check "kubectl port-forward works" port_forward
	check "the service account is projected" prints default \
		in_side 'cat /var/run/secrets/kubernetes.io/serviceaccount/namespace'
	check "the configMap is readable" prints red in_side 'cat /settings/colour'
	check "a configMap update shows up" config_update
	check "the shim reports memory use" has_stats
	check "exit status and termination message are reported" side_exits
	check "one container restarts and the other is undisturbed" side_restarts
	check "passing the memory limit is reported as OOMKilled" out_of_memory
	check "deleting the pod delivers SIGTERM" delete_pods
	check "no task, process, cgroup, link or mount is left" within 15 prints '' remains "$daemons"
	keep_logs
}

engine_main "$@"
