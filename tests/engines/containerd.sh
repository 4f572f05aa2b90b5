#!/bin/bash
# picket behind containerd's stock shim, driven by ctr.
# shellcheck disable=SC2016,SC2317 # containers expand their own scripts; checks are called by name
# shellcheck source=tests/engines/support.sh
. "$(dirname "$0")/support.sh"

CNI_BIN=/usr/lib/cni
TOOLS="containerd ctr iptables $CNI_BIN/portmap"
IMAGE=localhost/busybox:test
NODE_IP=10.89.0.1

c() { timeout 30 ctr "$@"; }
run() { c run --runc-binary "$RUNTIME" "$@"; }
in_web() { c tasks exec --exec-id "exec-$RANDOM" web "$@"; }
task_field() { c tasks list | awk -v column="$1" '$1 == "web" { print $column }'; }
served() { prints served fetch "http://$NODE_IP:18080/"; }

start_daemon() {
	mount -t tmpfs tmpfs /opt && mkdir -p /opt/cni && ln -s $CNI_BIN /opt/cni/bin &&
		mount -t tmpfs tmpfs /etc/cni && mkdir /etc/cni/net.d || return
	cat >/etc/cni/net.d/10-test.conflist <<-END
		{"cniVersion": "1.0.0", "name": "test", "plugins": [
		 {"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": {"type": "host-local",
		  "routes": [{"dst": "0.0.0.0/0"}], "ranges": [[{"subnet": "${NODE_IP%.*}.0/24"}]]}},
		 {"type": "portmap", "runtimeConfig":
		  {"portMappings": [{"hostPort": 18080, "containerPort": 80, "protocol": "tcp"}]}}]}
	END
	"$RUNTIME" install containerd --write=containerd.toml || return
	containerd --config containerd.toml >/var/log/containerd.log 2>&1 &
	within 30 c images import busybox.tar
}

reads_stdin() { echo piped | run --rm $IMAGE reader head -n 1; }
has_terminal() { on_terminal "ctr run --runc-binary $RUNTIME -t --rm $IMAGE tty tty" | grep /dev/pts/0; }
runs_out_of_memory() {
	prints 137 status_of run --rm --memory-limit $((64 << 20)) $IMAGE hog \
		dd if=/dev/zero of=/dev/null bs=256M count=1
}
start_server() {
	run -d --cni --log-uri "file://$WORK/log/web" $IMAGE web sh -c '
		trap "exit 3" TERM; echo started; echo served >/tmp/index.html
		httpd -f -h /tmp & wait'
}
pauses() {
	c tasks pause web && prints PAUSED task_field 3 && ! served && c tasks resume web && served
}
# ctr has no cp. nerdctl's goes through the task's root, as this does.
copies() {
	local root
	root=/proc/$(task_field 2)/root
	echo in >"$root/note" && prints in in_web cat /note &&
		in_web sh -c 'echo out >/made' && prints out cat "$root/made"
}
checkpoints() {
	run -d $IMAGE first httpd -f -h /dev/shm &&
		c tasks exec --exec-id write first sh -c 'echo held >/dev/shm/index.html' &&
		c containers checkpoint --task --rw first saved && c tasks delete -f first &&
		c containers restore --live --rw second saved &&
		prints held c tasks exec --exec-id read second wget -qO- http://127.0.0.1/ &&
		c tasks delete -f second
}
stops() {
	c tasks kill web && within 10 prints STOPPED task_field 3 &&
		c tasks delete web 2>&1 | grep 'exit code 3'
}
restarts() {
	c tasks start -d --log-uri "file://$WORK/log/again" web &&
		within 10 prints started cat "$WORK/log/again" && prints out in_web cat /made
}
commits() {
	c tasks delete -f web
	# containerd may at any time collect a snapshot that nothing refers to.
	c snapshots label web containerd.io/gc.root=kept || return
	c containers delete --keep-snapshot web && c snapshots commit kept web &&
		c snapshots prepare copy kept && mkdir copy && c snapshots mounts "$WORK/copy" copy | sh &&
		prints out run --rm --rootfs "$WORK/copy" reader /bin/cat /made
}

scenario() {
	check "containerd is ready" start_daemon || { tail /var/log/containerd.log; return; }
	check "the installed entry leaves Kubernetes' plugin working" holds 'cri .* ok' c plugins list
	check "run is on picket's kernel" holds picket run --rm $IMAGE first uname -r || return
	check "run reads stdin" prints piped reads_stdin
	check "run gets a terminal" has_terminal
	check "run returns the exit status" prints 7 status_of run --rm $IMAGE seven sh -c 'exit 7'
	check "a memory limit kills the offender" runs_out_of_memory
	check "a server starts" start_server || return
	check "its log holds its output" within 10 prints started cat "$WORK/log/web"
	check "its published port answers" within 10 served
	check "exec returns the exit status" prints 7 status_of in_web sh -c 'exit 7'
	check "ps lists the stand-in" holds "^$(task_field 2) " c tasks ps web
	check "metrics show memory in use" holds '^memory.usage_in_bytes *[1-9]' c tasks metrics web
	check "pause and resume" pauses
	check "files are copied both ways" copies
	check "checkpoint and restore" checkpoints
	check "kill delivers SIGTERM" stops
	check "restart keeps what was written" restarts
	check "commit keeps what was written" commits
	check "no process is left" within 10 prints '' leftovers
}

engine_main "$@"
