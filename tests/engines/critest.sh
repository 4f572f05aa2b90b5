#!/bin/bash
# Kubernetes' conformance tests for runtimes, with images that are made here. It is outside CI, and
# needs cri-tools' critest on the PATH. Each test that fails under this runtime is printed, to be
# compared with runc's. CRITEST_FOCUS is a pattern that selects tests.
# shellcheck disable=SC2016,SC2317 # containers expand their own scripts; checks are called by name
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"

CNI_BIN=/usr/lib/cni
TOOLS="critest containerd ctr iptables cc $CNI_BIN/bridge"
TIME_LIMIT=${TIME_LIMIT:-900}
E2E=registry.k8s.io/e2e-test-images
OWN=gcr.io/k8s-staging-cri-tools

# import TAG ARGV_JSON [USER]
import() {
	make_image image "$2" "$1" "${3:-}" && ctr -n k8s.io images import image.tar
}

# busybox plays each of the images that critest would pull.
make_images() {
	printf '%s\n' 'www-data:x:33:33::/:/bin/sh' 'default-user:x:1000:1000::/:/bin/sh' \
		'nobody:x:65534:65534::/:/bin/sh' >>rootfs/etc/passwd
	printf '%s\n' 'www-data:x:33:' 'default-user:x:1000:' \
		'group-defined-in-image:x:50000:default-user' >>rootfs/etc/group
	mkdir -p rootfs/var/run && echo page >rootfs/index.html
	# A test masks ls, and Debian's busybox lacks the other two.
	cp --remove-destination rootfs/bin/{busybox,ls} && cp /usr/bin/{ipcs,pgrep} rootfs/bin &&
		ldd /usr/bin/{ipcs,pgrep} | grep -o '/[^ ]*\.so[^ ]*' | sort -u |
		xargs cp -L --parents -t rootfs || return
	printf %s 'int main() { printf("Effective uid: %d\n", geteuid()); }' |
		cc -static -include stdio.h -include unistd.h -xc - -o rootfs/bin/nnp &&
		chmod 4755 rootfs/bin/nnp && tar -C rootfs -cf layer.tar . || return
	local serve='echo $$ >/var/run/nginx.pid; echo httpd; httpd -f -h / -p $1 & wait'
	server() { jq -n --arg script "$serve" '["sh", "-c", $script, "master process", "'"$1"'"]'; }
	import localhost/pause:test '["tail","-f","/dev/null"]' &&
		import $E2E/busybox:1.29-2 '["sh"]' && import $E2E/nonewprivs:1.3 '["nnp"]' &&
		import $E2E/nginx:1.14-2 "$(server 80)" && import $E2E/httpd:2.4.39-4 "$(server 80)" &&
		import $OWN/hostnet-nginx-amd64:latest "$(server 12003)" &&
		import $OWN/test-image-predefined-group:latest '["sh"]' 1000
}

start_containerd() {
	private_etc
	mount --make-rshared /
	mkdir /run/uncovered-proc && mount -t proc proc /run/uncovered-proc
	echo --network=host >/etc/picket.conf
	ip link add eth0 type veth peer name far && ip address add 10.87.0.1/24 dev eth0 &&
		ip link set eth0 up && ip link set far up && ip route add default dev eth0
	mkdir cni
	cat >cni/10-bridge.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
		 "isGateway": true, "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}],
		 "ranges": [[{"subnet": "10.88.0.0/24"}]]}},
		 {"type": "portmap", "capabilities": {"portMappings": true}}]}
	END
	cat >containerd.toml <<-END
		version = 2
		[plugins."io.containerd.internal.v1.opt"]
		path = "/var/lib/containerd-opt"
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/pause:test"
		disable_apparmor = true
		restrict_oom_score_adj = true
		cni = {bin_dir = "$CNI_BIN", conf_dir = "$WORK/cni"}
		[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
		runtime_type = "io.containerd.runc.v2"
		options = {BinaryName = "$RUNTIME"}
	END
	containerd --config containerd.toml >/var/log/containerd.log 2>&1 &
	within 30 ctr version
}

# The tests of images need a registry, and no runtime.
run_tests() {
	critest --runtime-endpoint unix:///run/containerd/containerd.sock --ginkgo.no-color \
		--ginkgo.skip 'Image Manager' --ginkgo.json-report /var/log/critest.json \
		--ginkgo.focus "${CRITEST_FOCUS:-.}" >/var/log/critest.log 2>&1
	sed -n '/^Summarizing/,$p; /^SUCCESS/p' /var/log/critest.log | grep -v '^ */'
}

scenario() {
	check "containerd is ready" start_containerd || return
	check "the images are made" make_images || return
	run_tests
}

engine_main "$@"
