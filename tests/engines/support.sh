# shellcheck shell=bash
# For tests of picket behind a container engine. Each script defines `scenario`, and then calls
# `engine_main "$@"` with TOOLS set to the programs that it needs. Its argument is the runtime.
#
# The scenario runs in new net, mount, pid, uts, ipc and cgroup namespaces with no route out, in
# cgroups below the caller's own. When its shell, which is pid 1 there, ends, the kernel ends every
# daemon and drops every mount. It needs root and cgroup version 1, and no network or registry.
#
#   KEEP_LOGS=DIR   copy the logs there
#   TIME_LIMIT=SEC  give up after this long (default 220)
#
# The exit status is 0 if no check failed, and 77 if the test cannot run here.
set -u
ROOT=$(realpath "$(dirname "$0")/../..")

# ---------------------------------------------------------------- host side

skip() {
	echo "$*"
	exit 77
}

# Prints "MOUNTPOINT FSTYPE OPTIONS CURRENT_DIR" for each cgroup hierarchy.
hierarchies() {
	local dir type opts name path
	findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE | while read -r dir type; do
		opts=$(findmnt -rn -o FS-OPTIONS "$dir")
		while IFS=: read -r _ name path; do
			if [[ $type = cgroup2 && -z $name ]]; then
				echo "$dir $type rw $dir${path%/}"
			elif [[ $type = cgroup && -n $name && ,$opts, = *,$name,* ]]; then
				echo "$dir $type $name $dir${path%/}"
			fi
		done </proc/self/cgroup
	done
}

host_cleanup() {
	local extra=0 dir
	trap '' INT TERM HUP
	if [ ! -e "$WORK/finished" ]; then
		echo "FAIL the run did not finish (set-up error, signal or time limit)"
		extra=1
	fi
	for dir in "${CGROUPS[@]}"; do # frozen tasks cannot die
		# shellcheck disable=SC2016 # the inner shell expands it
		find "$dir" -name freezer.state -exec sh -c 'echo THAWED >"$1"' sh {} \; 2>/dev/null
	done
	[ -z "$CHILD" ] || { kill -KILL "$CHILD"; wait "$CHILD"; } 2>/dev/null
	for dir in "${CGROUPS[@]}"; do
		for _ in $(seq 50); do
			find "$dir" -depth -type d -exec rmdir {} + 2>/dev/null
			[ -d "$dir" ] || continue 2
			sleep 0.1
		done
		echo "FAIL could not remove cgroup $dir"
		extra=$((extra + 1))
	done
	if [ -n "${KEEP_LOGS:-}" ]; then
		mkdir -p "$KEEP_LOGS" && cp -r "$WORK/log/." "$KEEP_LOGS"
	fi
	! grep -qs '^FAIL' "$WORK/results" || extra=1
	rm -rf --one-file-system "$WORK"
	exit $((extra > 0))
}

find_tools() {
	local tool
	RUNTIME=$(realpath -s "${1:?usage: $0 RUNTIME}")
	# What scripts/fetch-engines has unpacked comes before what is installed.
	PATH=${PICKET_ENGINES:+$PICKET_ENGINES/usr/sbin:$PICKET_ENGINES/usr/bin:}/usr/sbin:/usr/bin:/sbin:/bin:$PATH
	for tool in $TOOLS busybox ip jq unshare findmnt script timeout ps; do
		command -v "$tool" >/dev/null || skip "needs $tool"
	done
}

host_main() {
	[ "$(id -u)" = 0 ] || skip "needs root"
	[ -d /sys/fs/cgroup/memory ] || skip "needs cgroup version 1"
	local self dir file
	self=$(realpath "$0")
	find_tools "$@"

	WORK=$(mktemp -d /tmp/picket-engine.XXXXXX) || exit
	chmod 755 "$WORK"
	CGROUPS=() CHILD=
	trap host_cleanup EXIT
	trap exit INT TERM HUP
	mkdir "$WORK"/{log,lib}
	hierarchies >"$WORK/hierarchies"
	while read -r _ _ _ dir; do
		mkdir "$dir/${WORK##*/}" || exit
		CGROUPS+=("$dir/${WORK##*/}")
		for file in cpuset.cpus cpuset.mems; do
			[ ! -f "$dir/$file" ] || cat "$dir/$file" >"$dir/${WORK##*/}/$file"
		done
	done <"$WORK/hierarchies"

	(
		for dir in "${CGROUPS[@]}"; do echo "$BASHPID" >"$dir/cgroup.procs" || exit; done
		exec env -i PATH="$PATH" HOME="$WORK" TMPDIR=/run WORK="$WORK" RUNTIME="$RUNTIME" \
			ENGINE_INSIDE=1 CRITEST_FOCUS="${CRITEST_FOCUS:-}" \
			unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
			bash "$self"
	) </dev/null &
	CHILD=$!
	while kill -0 "$CHILD" 2>/dev/null; do
		[ "$SECONDS" -lt "${TIME_LIMIT:-220}" ] || exit
		sleep 0.2
	done
	CHILD=
}

# ---------------------------------------------------------------- inside

isolate() {
	local dir type opts
	hostname node
	mount -t tmpfs -o mode=755 tmpfs /run
	mount --bind "$WORK/lib" /var/lib
	mount --bind "$WORK/log" /var/log
	umount --lazy /sys
	mount -t sysfs -o ro sysfs /sys
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	while read -r dir type opts _; do
		mkdir -p "$dir"
		mount -t "$type" -o "$opts" "$type" "$dir"
	done <"$WORK/hierarchies"
	ip link set lo up
}

# make_image NAME ARGV_JSON [TAG] [USER]: writes a docker-archive tarball of the busybox layer.
make_image() {
	jq -n --argjson cmd "$2" --arg user "${4:-}" \
		--arg layer "sha256:$(sha256sum <layer.tar | cut -d' ' -f1)" \
		--arg arch "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" \
		'{architecture: $arch, os: "linux", config: {Env: ["PATH=/bin"], Cmd: $cmd, User: $user},
		  rootfs: {type: "layers", diff_ids: [$layer]}}' >image.json
	jq -n --arg tag "${3:-localhost/$1:test}" \
		'[{Config: "image.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >manifest.json
	tar -cf "$1.tar" manifest.json image.json layer.tar
}

make_layer() {
	local applet
	mkdir -p rootfs/{bin,etc,tmp}
	chmod 1777 rootfs/tmp
	cp "$(command -v busybox)" rootfs/bin/busybox
	for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "rootfs/bin/$applet"; done
	echo 'root:x:0:0:root:/:/bin/sh' >rootfs/etc/passwd
	echo 'root:x:0:' >rootfs/etc/group
	tar -C rootfs -cf layer.tar .
	make_image busybox '["sh"]'
}

fetch() { timeout 3 busybox wget -qO- "$1"; }

holds() { "${@:2}" | grep -- "$1"; }
leftovers() { pgrep -l picket || :; }
status_of() {
	"$@" >/dev/null 2>&1
	echo $?
}

# prints WANT CMD...: CMD succeeds and its output is exactly WANT.
prints() {
	local got
	got=$("${@:2}") && [ "$got" = "$1" ] && return
	echo "wanted '$1', got '$got'"
	return 1
}

# within SEC CMD...: retries CMD until it succeeds; shows only the last failure.
within() {
	local end=$((SECONDS + $1)) out
	until out=$("${@:2}" 2>&1); do
		[ "$SECONDS" -lt "$end" ] || { echo "$out"; return 1; }
		sleep 0.3
	done
}

check() {
	if "${@:2}" >"$WORK/output" 2>&1; then
		echo "ok   [${SECONDS}s] $1" | tee -a "$WORK/results"
	else
		echo "FAIL [${SECONDS}s] $1" | tee -a "$WORK/results"
		tail -n 15 "$WORK/output" | cut -c1-300 | sed 's/^/       /'
		return 1
	fi
}

# Runs a command on a terminal.
on_terminal() { sleep 3 | timeout 20 script -qec "$1" /dev/null; }

# The manual's examples run as written, so they get a /etc of their own, and stand-ins for sudo and
# for `systemctl restart NAME`, which starts the scenario's `daemon_NAME` afresh.
sudo() { "$@"; }
systemctl() {
	local pid
	if pid=$(cat "/run/$2.restartable" 2>/dev/null); then
		kill "$pid"
		while [[ $(ps -o stat= "$pid") = [!Z]* ]]; do sleep 0.1; done
	fi
	"daemon_$2" >>"/var/log/$2.log" 2>&1 &
	echo $! >"/run/$2.restartable"
	"ready_$2"
}

private_etc() {
	mkdir /run/etc-{upper,work}
	mount -t overlay -o lowerdir=/etc,upperdir=/run/etc-upper,workdir=/run/etc-work overlay /etc
}

# follows PAGE MARK
follows() (
	mkdir -p bin && ln -sf "$RUNTIME" bin/picket
	# shellcheck disable=SC2046,SC2163 # the names of all functions
	export -f $(compgen -A function)
	PATH=$WORK/bin:$PATH "$ROOT/tests/examples.py" "$ROOT/docs/$1" "$2"
)

# The machine of tests/run-in-vm is thrown away too, so its systemd may manage the cgroups. The
# scenario runs in a scope, whose end is that of every daemon.
vm_main() {
	local status
	find_tools "$@"
	if [ -z "${ENGINE_INSIDE:-}" ]; then
		ENGINE_INSIDE=1 systemd-run --quiet --scope --unit "engine-$$" -p KillSignal=SIGKILL \
			unshare --net --mount --uts "$0" "$RUNTIME"
		status=$?
		command systemctl stop "engine-$$.scope" kubepods.slice
		return $status
	fi
	WORK=$(mktemp -d)
	cd "$WORK" && ip link set lo up && make_layer || exit
	scenario
	! grep -q '^FAIL' results
}

engine_main() {
	if [ -n "${PICKET_IN_VM:-}" ] && [ "${DRIVER:-}" = systemd ]; then
		vm_main "$@"
		return
	fi
	if [ -z "${ENGINE_INSIDE:-}" ]; then
		host_main "$@"
		return
	fi
	[ $$ = 1 ] || exit 2
	set -e
	cd "$WORK"
	isolate
	make_layer
	set +e
	scenario
	touch "$WORK/finished"
}
