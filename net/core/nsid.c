// A namespace's list is in order of number.
#include "net/core/nsid.h"

int nsid_of(const struct net_ns *ns, const struct net_ns *peer)
{
	LIST_FOR_EACH(entry, &peer->known_as, struct net_ns_id, peer_node)
		if (entry->ns == ns)
			return entry->id;
	return -1;
}

struct net_ns *nsid_find(const struct net_ns *ns, int id)
{
	LIST_FOR_EACH(entry, &ns->ids, struct net_ns_id, node)
		if (entry->id == id)
			return entry->peer;
	return NULL;
}

long nsid_assign(struct net_ns *ns, struct net_ns *peer, int id)
{
	if (nsid_of(ns, peer) >= 0 || nsid_find(ns, id))
		return -EEXIST;
	struct list_node *next = NULL;
	int count = 0;
	LIST_FOR_EACH(entry, &ns->ids, struct net_ns_id, node) {
		if (id < 0 && entry->id > count)
			id = count;
		if (!next && id >= 0 && entry->id > id)
			next = &entry->node;
		count++;
	}
	if (count == NS_IDS_MAX)
		return -ENOSPC;
	struct net_ns_id *added = NEW(ns->account, struct net_ns_id);
	if (!added)
		return -ENOMEM;
	*added = (struct net_ns_id){ .ns = ns, peer, id < 0 ? count : id };
	list_insert(&ns->ids, next, &added->node);
	list_append(&peer->known_as, &added->peer_node);
	return added->id;
}

void nsid_remove(struct net_ns_id *entry)
{
	list_remove(&entry->ns->ids, &entry->node);
	list_remove(&entry->peer->known_as, &entry->peer_node);
	mem_free(entry);
}
