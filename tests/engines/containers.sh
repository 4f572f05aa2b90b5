# shellcheck shell=bash
# What Docker and Podman must both be able to do. ENGINE is the command line's first words.
# shellcheck disable=SC2016,SC2317 # containers expand their own scripts; checks are called by name

IMAGE=localhost/busybox:test
SERVER_FLAGS=()
USER_ID=12345

cover() { echo "$2" >"${1##*/}" && mount --bind "${1##*/}" "$1"; }

# The user, and a tun device that is open to all as udev makes it, exist only in our namespace.
add_user() {
	install -d -o $USER_ID -g $USER_ID home /run/user &&
		cover /etc/passwd "user:x:$USER_ID:$USER_ID::$WORK/home:/bin/sh" &&
		cover /etc/group user:x:$USER_ID: &&
		cover /etc/subuid user:200000:65536 && cover /etc/subgid user:200000:65536 &&
		mount -t tmpfs tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200 &&
		mount -t tmpfs tmpfs /dev/shm && mount --make-rshared / && cp "$RUNTIME" runtime &&
		cp busybox.tar home && cd home || return
}

e() {
	# shellcheck disable=SC2086 # several words
	timeout 30 $ENGINE "$@"
}
field_of() { e inspect --format "{{$2}}" "$1"; }

start_server() {
	e run -d --name web -p 127.0.0.1:18080:80 -v /volume "${SERVER_FLAGS[@]}" $IMAGE sh -c '
		trap "exit 3" TERM; echo started; echo served >/tmp/index.html
		httpd -f -h /tmp & wait'
}
reads_stdin() { echo piped | e run -i --rm $IMAGE cat; }
has_terminal() { on_terminal "$ENGINE run -it --rm $IMAGE tty" | grep /dev/pts/0; }
stops() { e stop web && prints 3 field_of web .State.ExitCode; }
restarts() { e restart web && within 5 prints served fetch http://127.0.0.1:18080/; }
pauses() {
	e pause web && prints paused field_of web .State.Status && ! fetch http://127.0.0.1:18080/ &&
		e unpause web && prints served fetch http://127.0.0.1:18080/
}
copies() {
	echo in >note && e cp note web:/note && prints in e exec web cat /note &&
		e exec web sh -c 'echo out >/made' && e cp web:/made made && prints out cat made &&
		e cp note web:/volume/note && prints in e exec web cat /volume/note
}
commits() { e commit web localhost/kept && prints out e run --rm localhost/kept cat /made; }
runs_out_of_memory() {
	prints 137 status_of e run --rm -m 64m $IMAGE dd if=/dev/zero of=/dev/null bs=256M count=1
}

check_containers() {
	check "the image loads" e load -i busybox.tar || return
	check "run is on picket's kernel" holds picket e run --rm $IMAGE uname -r || return
	check "run reads stdin to its end" prints piped reads_stdin
	check "run gets a terminal" has_terminal
	check "run returns the exit status" prints 7 status_of e run --rm $IMAGE sh -c 'exit 7'
	check "a missing program gives 127" prints 127 status_of e run --rm $IMAGE nothing
	check "a file that cannot run gives 126" prints 126 status_of e run --rm $IMAGE /etc/group
	check "a server starts" start_server || return
	check "its log holds its output" within 5 prints started e logs web
	check "its published port answers" within 5 prints served fetch http://127.0.0.1:18080/
	check "exec has its own user" prints 1000 e exec -u 1000 web id -u
	check "top lists the sandbox" holds picket e top web
	check "cp copies both ways" copies
	check "commit keeps what was written" commits
	check "stop delivers SIGTERM" stops
	check "restart" restarts
	return 0
}

check_cgroups() {
	check "a memory limit kills the offender" runs_out_of_memory
	check "stats shows memory in use" holds '^[1-9]' e stats --no-stream --format '{{.MemUsage}}' web
	check "pause and unpause" pauses
}

check_clean_up() {
	check "rm removes it" e rm -f web
	check "no process is left" within 10 prints '' leftovers
}
