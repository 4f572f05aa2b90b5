// Keys in a snapshot: every key, then every link, and then what each task has. They name each other
// by serial number.
#include <string.h>

#include "sentry/keys/key.h"

// A load leaves each key with one more reference, so that none goes before it is linked.
static long code_key(struct snapshot *s, struct key *key, struct user_ns *ns)
{
	struct key_spec spec = { .ns = ns, .may_overrun = true };
	if (key)
		spec = (struct key_spec){ key->type,	    key->description,
					  key->uid,	    key->gid,
					  key->permissions, .serial = (int32_t)key->node.key };
	TRY(SNAP(s, spec.serial, spec.type, spec.uid, spec.gid, spec.permissions));
	TRY(snapshot_string(s, &spec.description, KEY_DESCRIPTION_SIZE - 1));
	TRY(SNAP_CHECK(s, spec.type < KEY_TYPES && (key || !key_by_serial(spec.serial))));
	TRY(key ? 0 : key_new(s->account, &spec, &key));
	const void *payload = key->payload;
	size_t len = key->payload_len;
	int64_t expires = key->expires;
	bool is_a_users = key->users_node.linked;
	TRY(snapshot_span(s, &payload, &len, key->type == KEY_RING ? 0 : KEY_PAYLOAD_MAX));
	TRY(SNAP(s, expires, is_a_users, key->is_revoked, key->is_invalid, key->is_restricted,
		 key->is_negative));
	TRY(SNAP_CHECK(s, expires >= 0 && (!is_a_users || key->ns)));
	if (!s->loading)
		return 0;
	key_set_expiry(key, expires);
	if (is_a_users)
		list_append(&users_rings, &key_get(key)->users_node);
	return key_set_payload(key, payload, len);
}

static struct key *key_after(const struct key *key)
{
	GUARD(&keys_lock);
	return ITEM_OF(tree_at_least(&all_keys, key ? key->node.key + 1 : 0), struct key, node);
}

static long code_keys(struct snapshot *s)
{
	for (struct key *key = NULL;;) {
		key = s->loading ? NULL : key_after(key);
		if (!TRY(snapshot_flag(s, key)))
			return 0;
		struct user_ns *ns = key && key->ns ? key->ns : user_ns_first();
		TRY(snapshot_object(s, &user_ns_kind, &ns, NULL));
		GUARD(&keys_lock);
		TRY(code_key(s, key, ns));
	}
}

// *key may be NULL.
static long code_reference(struct snapshot *s, struct key **key)
{
	int32_t serial = *key ? (int32_t)(*key)->node.key : 0;
	TRY(SNAP(s, serial));
	return SNAP_CHECK(s, (*key = key_by_serial(serial)) || !serial);
}

static long code_links(struct snapshot *s, struct key *ring)
{
	LINK_FOR_EACH(link, ring)
		TRY(code_reference(s, &link->key));
	for (struct key *key = NULL;; key = NULL) {
		TRY(code_reference(s, &key));
		if (!key)
			return 0;
		TRY(SNAP_CHECK(s, ring->type == KEY_RING));
		TRY(ring_attach(ring, key, true));
	}
}

// A loop would only keep its keys: no search goes deeper than its limit.
static long code_holders(struct snapshot *s, const struct snapshot_kind *tasks)
{
	GUARD(&keys_lock);
	TREE_FOR_EACH(ring, &all_keys, struct key, node)
		TRY(code_links(s, ring));
	for (size_t i = 0; i < s->object_count; i++) {
		struct task *t = snapshot_nth(s, i, tasks);
		if (!t || !TRY(snapshot_flag(s, t->keyrings)))
			continue;
		TRY(SNAP_CHECK(s, t->fds) ?: keyrings_of(t) ? 0 : -ENOMEM);
		TRY(SNAP(s, t->keyrings->for_requests));
		TRY(SNAP_CHECK(s, (unsigned)t->keyrings->for_requests <=
					  KEY_REQKEY_DEFL_REQUESTOR_KEYRING));
		for (struct key **ring = t->keyrings->rings; ring < t->keyrings->rings + OWN_RINGS;
		     ring++) {
			TRY(code_reference(s, ring));
			if (s->loading)
				key_get(*ring);
		}
	}
	for (struct tree_node *node = s->loading ? tree_at_least(&all_keys, 0) : NULL; node;) {
		uint64_t next = node->key + 1;
		key_put(container_of(node, struct key, node));
		node = tree_at_least(&all_keys, next);
	}
	return 0;
}

long keys_snapshot(struct snapshot *s, const struct snapshot_kind *tasks)
{
	if (s->version < 2)
		return 0;
	if (s->loading && key_after(NULL))
		return snapshot_refuse(s, "the sandbox has keys of its own already");
	return code_keys(s) ?: code_holders(s, tasks);
}
