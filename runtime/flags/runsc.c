#include "runtime/flags/runsc.h"

#include <string.h>

#include "base/log.h"
#include "runtime/support/lasting.h"

enum { NOTES_MAX = 64 };

static const char switches[] =
	" EXPERIMENTAL-xdp-need-wakeup TESTONLY-afs-syscall-panic"
	" TESTONLY-allow-packet-endpoint-write TESTONLY-autosave-resume TESTONLY-nftables"
	" TESTONLY-save-restore-netstack TESTONLY-unsafe-nonroot allow-connected-on-save"
	" allow-flag-override allow-live-tcp-migration allow-packet-socket-write"
	" allow-rootfs-tar-annotation alsologtostderr app-huge-pages buffer-pooling cgroupfs"
	" cpu-num-from-quota debug-to-user-log directfs enable-core-tags fuse gso"
	" gvisor-gro gvisor-marker-file iouring kvm-use-cpu-nums lisafs log-packets"
	" net-disconnect-ok nvproxy nvproxy-allow-unsupported-driver nvproxy-docker oci-seccomp"
	" pause-external-networking profile rdmaproxy reproduce-nat reproduce-nftables"
	" rx-checksum-offload save-restore-netstack software-gso strace-event"
	" systrap-disable-fast-path systrap-disable-syscall-patching tpuproxy tx-checksum-offload"
	" vfs2 ";
static const char with_values[] =
	" EXPERIMENTAL-xdp TESTONLY-autosave-image-path TESTONLY-test-name-env"
	" character-device-policy control-rpc-stop-timeout coverage-fd coverage-report criu"
	" cuda-checkpoint-path dcache debug-command debug-log-fd debug-log-format fdlimit"
	" file-access file-access-mounts final-metrics-log gofer-network-namespace host-fifo"
	" host-settings in-sandbox-cgroup log-fd metric-server"
	" network-processors-per-channel network-proxy-path num-network-channels"
	" nvproxy-allowed-driver-capabilities nvproxy-driver-version override-procs panic-log"
	" panic-log-fd panic-signal pcap-log platform_device_path pod-init-config profile-block"
	" profile-cpu profile-gc-interval profile-heap profile-mutex profiling-metrics"
	" profiling-metrics-log profiling-metrics-rate-us qdisc qdisc-tbf-burst qdisc-tbf-rate"
	" ref-leak-mode restore-spec-validation shared-root sidecar-release-enforcement-policy"
	" sidecar-usage-policy signal-unkillable-policy strace-log-size strace-syscalls trace"
	" traceback watchdog-action"
	// What its shim keeps in the same file.
	" binary_name log_level log_path ";

static const char *notes[NOTES_MAX];
static size_t note_count;

void runsc_note(const char *word, const char *instead)
{
	const char *note = lasting_printf("%s is not honoured: %s", word, instead);
	for (size_t i = 0; i < note_count; i++)
		if (strcmp(notes[i], note) == 0) // flags are read twice
			return;
	if (note_count < NOTES_MAX)
		notes[note_count++] = note;
}

void runsc_log_notes(void)
{
	for (size_t i = 0; i < note_count; i++)
		log_warning("%s", notes[i]);
	note_count = 0;
}

static bool is_listed(const char *list, const char *name)
{
	return !strchr(name, ' ') && strstr(list, lasting_printf(" %s ", name));
}

bool runsc_has_flag(const char *name)
{
	return is_listed(switches, name) || is_listed(with_values, name);
}

int runsc_skip_flag(const char *word)
{
	int len = (int)strcspn(word, "=");
	const char *name = lasting_printf("%.*s", len, word);
	if (strncmp(name, "--", 2) != 0 || !runsc_has_flag(name + 2))
		return -1;
	runsc_note(word, "it has no effect in picket");
	return !word[len] && is_listed(with_values, name + 2);
}
