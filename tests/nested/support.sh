# shellcheck shell=bash
# For the scripts beside this one. Each runs as root inside a sandbox, where it uses an engine with
# its default settings. tests/e2e/test_nested.py starts them.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2; tail -n 30 /tmp/*.log >&2' ERR
if [[ $(uname -r) != *picket ]]; then
	echo "this changes the machine that it runs on, so it runs only in a sandbox" >&2
	exit 1
fi
export HOME=/root
mkdir -p "$HOME" /var/tmp /tmp/work/rootfs/{bin,etc,tmp}
cd /tmp/work
cp /usr/bin/busybox rootfs/bin
for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "rootfs/bin/$applet"; done
echo 'root:x:0:0::/:/bin/sh' >rootfs/etc/passwd

# prints WANTED COMMAND...
prints() {
	local got
	got=$("${@:2}") && [ "$got" = "$1" ] && return
	echo "${*:2}: wanted '$1', got '$got'" >&2
	return 1
}

exits() {
	local status=0
	"${@:2}" || status=$?
	prints "$1" echo "$status"
}

eventually() {
	local end=$((SECONDS + 90))
	until "$@" >/dev/null 2>&1; do
		[ "$SECONDS" -lt "$end" ] || { "$@"; return; }
		sleep 0.1
	done
}

# Changes config.json with a filter of jq's.
configure() {
	jq "$@" config.json >new.json
	mv new.json config.json
}
