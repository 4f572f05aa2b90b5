#include "sentry/boot/container.h"

#include "base/gofer_client.h"
#include "base/log.h"
#include "net/namespace.h"
#include "sentry/boot/mounts.h"
#include "sentry/namespace/namespaces.h"
#include "sentry/system/machine.h"

static long out_of_memory(void)
{
	return log_failure(-ENOMEM, "cannot create the container");
}

long container_new(const struct container_spec *spec, hostfd gofer, struct container **out)
{
	struct container *container = NEW(&kernel_account, struct container);
	if (!container)
		return out_of_memory();
	struct account *account = &container->account;
	mutex_init(&container->lock, RANK_LEAF);
	account->limit = machine_memory();
	container->root = cred_new(account, 0, 0, CAP_ALL);
	container->pids = pid_ns_new(account, NULL, user_ns_first());
	container->gofer = gofer_client_new(account, gofer);
	OWNED(net_ns) net = net_ns_new(account, user_ns_first(), true);
	if (!container->root || !container->pids || !container->gofer || !net)
		return out_of_memory();

	OWNED(mount_ns) mounts = NULL;
	TRY(mounts_build(container, spec, &mounts));
	container->ns = namespaces_new(account, mounts, net, container->pids, spec->host_name,
				       spec->domain_name);
	if (!container->ns)
		return out_of_memory();
	*out = container;
	return 0;
}
