#include "net/namespace.h"

struct net_ns {
	struct ref ref;
	struct user_ns *owner;
	bool loopback_up;
};

struct net_ns *net_ns_new(struct account *account, struct user_ns *owner, bool loopback_up)
{
	struct net_ns *ns = NEW(account, struct net_ns);
	if (!ns)
		return NULL;
	ref_init(&ns->ref);
	ns->owner = user_ns_get(owner);
	ns->loopback_up = loopback_up;
	return ns;
}

struct net_ns *net_ns_get(struct net_ns *ns)
{
	ref_get(&ns->ref);
	return ns;
}

void net_ns_put(struct net_ns *ns)
{
	if (!ref_put(&ns->ref))
		return;
	user_ns_put(ns->owner);
	mem_free(ns);
}

struct user_ns *net_ns_owner(const struct net_ns *ns)
{
	return ns->owner;
}
