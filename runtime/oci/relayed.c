#include "runtime/oci/relayed.h"

#include <sched.h>
#include <string.h>

#include "base/log.h"
#include "gofer/policy.h"
#include "runtime/flags/settings.h"

// With the public ones, all but link-local addresses and the clouds' metadata services.
#define NOT_PUBLIC "127.0.0.0/8,::1,10.0.0.0/8,100.64.0.0/10,172.16.0.0/12,192.168.0.0/16,fc00::/7"

// The file that the engine binds. The image's own may not choose where the host connects. Nor may
// the sandbox for its next start, so the file becomes read-only.
static const char *claim_resolv_conf(struct oci_config *config)
{
	struct gofer_export *exports = (struct gofer_export *)config->gofer.exports;
	const char *source = "/dev/null";
	for (size_t i = 1; i < config->gofer.export_count; i++) {
		if (strcmp(exports[i].guest_path, "/etc/resolv.conf") == 0) {
			source = exports[i].host_path;
			exports[i].writable = false;
		}
	}
	return source;
}

long relayed_configure(struct oci_config *config)
{
	static struct net_policy policy = { .listens = true, .is_exposed = true };
	static struct text resolv_conf = { .account = &kernel_account };
	const char *rules = settings.egress ?: NOT_PUBLIC;
	const char *complaint = *rules ? net_policy_allow(&policy, rules) : NULL;
	if (complaint) {
		log_error("--egress %s: %s", rules, complaint);
		return -EINVAL;
	}
	policy.allows_public = policy.is_hosts = !settings.egress;
	if (settings.egress) // a rule's name has the addresses that the relay sees in answers
		TRY(log_failure(
			net_policy_read_host(&policy, claim_resolv_conf(config), &resolv_conf),
			"cannot read the container's network settings"));
	config->container.resolv_conf = resolv_conf.data;
	if (config->container.shared_namespaces & CLONE_NEWNET)
		return 0;
	config->gofer.network = &policy;
	config->container.relay = policy.is_hosts ? RELAY_ON_HOST : RELAY_EXPOSED;
	return 0;
}
