#!/bin/bash
# picket as dockerd's runtime.
# shellcheck disable=SC2016 # containers expand their own scripts
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"
# shellcheck source=tests/engines/containers.sh
. "$(dirname "$0")/containers.sh"

TOOLS="dockerd docker containerd dnsmasq iptables curl"
ENGINE=docker

OUTSIDE=198.51.100.53

resolves_outside_names() {
	ip address add $OUTSIDE/32 dev lo || return
	dnsmasq --keep-in-foreground --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces \
		--listen-address=$OUTSIDE --address=/outside.test/192.0.2.9 \
		--log-facility=/var/log/dnsmasq.log &
	local pid=$! status
	within 10 holds 192.0.2.9 e run --rm --network ours --dns $OUTSIDE $IMAGE \
		nslookup -type=a outside.test
	status=$?
	kill "$pid"
	return "$status"
}
disconnects() {
	e network disconnect ours web && ! holds eth1 e exec web ip address &&
		prints served fetch http://127.0.0.1:18080/
}
refuses_a_foreign_network() {
	e run -d --name foreign --runtime runc $IMAGE sleep 60 || return
	e run --rm --network container:foreign $IMAGE true 2>&1 | grep 'not a picket container' &&
		e rm -f foreign
}

shares_pids() {
	prints served e run --rm --pid container:web -e "WEB=$(field_of web .NetworkSettings.IPAddress)" \
		$IMAGE sh -c 'pidof httpd >/dev/null && ! wget -q 127.0.0.1 && wget -qO- "$WEB"'
}
shares_ipc() {
	e run -d --name owner --ipc shareable $IMAGE sleep 60 &&
		prints "$(e exec owner readlink /proc/self/ns/ipc)" \
			e run --rm --ipc container:owner $IMAGE readlink /proc/self/ns/ipc && e rm -f owner
}

# It has every capability over the sandbox, and no device of the host's.
is_privileged() {
	prints /dev/null e run --rm --privileged $IMAGE sh -c \
		'mount -t tmpfs tmpfs /tmp && ip link set lo down && find /dev -type b -o -name null'
}
# Docker makes a bind of its own directory a slave.
binds_its_own_directory() { holds containers e run --rm -v /var/lib/docker:/d:ro $IMAGE ls /d; }
doctor_names_the_filter() {
	e run --rm --runtime runc -v "$RUNTIME:/picket:ro" $IMAGE /picket doctor | grep seccomp=unconfined
}
# Without the buildx plugin, only the API reaches BuildKit.
builds() {
	mkdir context && printf 'FROM %s\nRUN uname -r >/kernel\n' $IMAGE >context/Dockerfile &&
		tar -C context -c . | curl -sS -m 60 --unix-socket /run/docker.sock --data-binary @- \
			-H 'Content-Type: application/x-tar' 'http://docker/build?version=2&t=built' |
		tail -n 2 && holds picket e run --rm built cat /kernel
}

check_networks() {
	check "a network is made" e network create ours || return
	check "a running container is connected to it" e network connect ours web
	check "another finds it by name" prints served \
		e run --rm --network ours $IMAGE wget -qO- http://web/
	check "it finds itself by name" prints served e exec web wget -qO- http://web.ours/
	check "outside names resolve" resolves_outside_names
	check "it is disconnected" disconnects
	check "the network of runc's container is refused" refuses_a_foreign_network
}

daemon_docker() {
	DOCKER_BUILDKIT_RUNC_COMMAND=$RUNTIME exec dockerd --iptables=false \
		--default-runtime "${DEFAULT_RUNTIME:-runc}"
}
ready_docker() { within 30 docker info; }

follows_the_guide() {
	e load -i busybox.tar && e tag $IMAGE busybox:1.37 && follows guides/docker.md docker
}

scenario() {
	private_etc
	mount -t tmpfs tmpfs /etc/docker
	check "dockerd is ready" systemctl restart docker || { tail /var/log/docker.log; return; }
	check "the guide's examples work" follows_the_guide || return
	DEFAULT_RUNTIME=picket check "picket can be the default" systemctl restart docker || return
	check_containers || return
	check "top shows command lines" holds 'httpd -f -h /tmp$' e top web
	check "pids alone are shared" shares_pids
	check "IPC alone is shared" shares_ipc
	check "--privileged gives nothing of the host's" is_privileged
	check "Docker's own directory can be bound" binds_its_own_directory
	check "doctor names the cause inside a default container" doctor_names_the_filter
	[ "$(e version --format '{{.Server.Version}}' | cut -d. -f1)" -lt 25 ] ||
		check "BuildKit runs its steps on picket" builds
	check_cgroups
	check_networks
	check_clean_up
}

engine_main "$@"
