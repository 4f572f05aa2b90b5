// iptables' match "recent", with which kube-proxy keeps a client at one endpoint. It remembers when
// each address was last seen, so it cannot count hits.
#include "net/netfilter/ruleset.h"

#include <linux/netfilter/xt_recent.h>

struct sighting {
	struct hash_node hash_node;
	struct list_node node;
	struct sighting_key {
		uint64_t list; // the hash of its name
		struct ip_address address;
	} key;
	int64_t seen_at;
};

static void forget(struct netfilter *nf, struct sighting *sighting)
{
	hash_remove(&nf->sightings, &sighting->hash_node);
	list_remove(&nf->sightings_by_age, &sighting->node);
	mem_free(sighting);
}

void recent_forget_all(struct netfilter *nf)
{
	LIST_FOR_EACH(sighting, &nf->sightings_by_age, struct sighting, node)
		forget(nf, sighting);
}

long recent_check(struct batch *b, struct expression *e)
{
	const struct xt_recent_mtinfo_v1 *info = e->info;
	unsigned action = info->check_set & ~XT_RECENT_MODIFIERS;
	if (!action || (action & (action - 1)) || action > XT_RECENT_REMOVE || !*info->name)
		return -EINVAL;
	e->number =
		hash_bytes(info->name, strnlen(info->name, sizeof info->name), b->table->is_hosts);
	return info->hit_count > 1 || (info->check_set & XT_RECENT_TTL) ? -EOPNOTSUPP : 0;
}

static struct sighting *find(struct netfilter *nf, const struct sighting_key *key, uint64_t hash)
{
	HASH_FOR_EACH(sighting, &nf->sightings, hash, struct sighting, hash_node)
		if (!memcmp(&sighting->key, key, sizeof *key))
			return sighting;
	return NULL;
}

int recent_match(struct expression *e, struct passage *p)
{
	const struct xt_recent_mtinfo_v1 *info = e->info;
	struct netfilter *nf = p->ns->netfilter;
	struct sighting_key key = { e->number, info->side == XT_RECENT_DEST ? p->packet->destination
									    : p->packet->source };
	for (size_t first = ip_is_v4(key.address) ? 3 : 0, i = first;
	     i < ARRAY_SIZE(key.address.words); i++)
		key.address.words[i] &= info->mask.all[i - first];
	uint64_t hash = hash_bytes(&key, sizeof key, 0);
	struct sighting *sighting = find(nf, &key, hash);
	bool sets = info->check_set & XT_RECENT_SET;
	bool matches = sets || (sighting && (!info->seconds || p->ns->now - sighting->seen_at <=
								       info->seconds * SECOND));
	if (sighting && (info->check_set & XT_RECENT_REMOVE))
		forget(nf, sighting);
	if (sets || (matches && (info->check_set & XT_RECENT_UPDATE))) {
		if (sighting || nf->sightings.count == SIGHTINGS_MAX)
			forget(nf, sighting
					   ?: LIST_FIRST_ITEM(&nf->sightings_by_age,
							      struct sighting, node));
		if (!(sighting = mem_alloc_object(p->ns->account, USE_SOCKETS, sizeof *sighting)))
			return NF_DROP;
		*sighting = (struct sighting){ .key = key, .seen_at = p->ns->now };
		hash_insert(&nf->sightings, &sighting->hash_node, hash);
		list_append(&nf->sightings_by_age, &sighting->node);
	}
	return go_on_if(matches == !info->invert);
}
