// Keys, their quotas and their ends.
#include "sentry/keys/key.h"

#include <string.h>

enum { FIRST_SERIAL = 3, LINK_BYTES = 4 };

struct mutex keys_lock = MUTEX_INIT(RANK_IPC);
struct tree all_keys, quotas, named_rings;
const char *const key_type_names[KEY_TYPES] = { "keyring", "user", "logon" };
struct list users_rings;
static struct tree expiring;

size_t quota_limit(uid_t uid, bool of_bytes)
{
	return of_bytes ? (uid ? KEY_BYTES_MAX : ROOT_KEY_BYTES_MAX)
	       : uid	? KEYS_MAX
			: ROOT_KEYS_MAX;
}

static bool quota_has_room(const struct quota *quota, size_t keys, size_t bytes)
{
	uid_t uid = (uid_t)quota->node.key;
	return (!keys || quota->keys + keys <= quota_limit(uid, false)) &&
	       (!bytes || quota->bytes + bytes <= quota_limit(uid, true));
}

static size_t bytes_of(const struct key *key)
{
	return strlen(key->description) + 1 + key->payload_len + key->link_count * LINK_BYTES;
}

static void quota_leave(struct quota *quota, size_t bytes)
{
	quota->bytes -= bytes;
	if (--quota->keys)
		return;
	tree_remove(&quotas, &quota->node);
	mem_free(quota);
}

// A quota is shared by containers, and there are no more of them than keys.
static long quota_join(uid_t uid, size_t bytes, bool may_overrun, struct quota **out)
{
	struct quota *quota = ITEM_OF(tree_find(&quotas, uid), struct quota, node);
	if (!quota) {
		if (!(quota = NEW(&kernel_account, struct quota)))
			return -ENOMEM;
		tree_insert(&quotas, &quota->node, uid);
	}
	bool fits = may_overrun || quota_has_room(quota, 1, bytes);
	quota->keys++;
	quota->bytes += bytes;
	if (!fits) {
		quota_leave(quota, bytes);
		return -EDQUOT;
	}
	*out = quota;
	return 0;
}

long key_add_link(struct key *ring, bool may_overrun)
{
	if (!may_overrun && !quota_has_room(ring->quota, 0, LINK_BYTES))
		return -EDQUOT;
	ring->quota->bytes += LINK_BYTES;
	ring->link_count++;
	return 0;
}

void key_drop_link(struct key *ring)
{
	ring->quota->bytes -= LINK_BYTES;
	ring->link_count--;
}

struct key *key_by_serial(int32_t serial)
{
	return ITEM_OF(tree_find(&all_keys, (uint64_t)serial), struct key, node);
}

long key_new(struct account *account, const struct key_spec *spec, struct key **out)
{
	size_t size = strlen(spec->description) + 1;
	SCRATCH struct key *key = mem_alloc_object(account, USE_MESSAGES, sizeof *key + size);
	if (!key)
		return -ENOMEM;
	*key = (struct key){ .users = 1,
			     .account = account,
			     .type = spec->type,
			     .uid = spec->uid,
			     .gid = spec->gid,
			     .permissions = spec->permissions };
	memcpy(key->description, spec->description, size);
	TRY(quota_join(spec->uid, size, spec->may_overrun, &key->quota));
	int32_t serial = spec->serial;
	while (serial < FIRST_SERIAL || key_by_serial(serial)) {
		host_random(&serial, sizeof serial);
		serial &= INT32_MAX / 2;
	}
	tree_insert(&all_keys, &key->node, (uint64_t)serial);
	if (spec->type == KEY_RING) {
		key->ns = user_ns_get(spec->ns);
		key->ns->keyring_count++;
		tree_insert(&named_rings, &key->name_node,
			    key_name_hash(KEY_RING, key->description));
	}
	*out = MOVE(key);
	return 0;
}

struct key *key_get(struct key *key)
{
	if (key)
		key->users++;
	return key;
}

// What a keyring's end frees is left on the list for the outermost call.
void key_put(struct key *key)
{
	static struct list dead;
	if (!key || --key->users)
		return;
	bool is_outermost = list_is_empty(&dead);
	list_append(&dead, &key->dead_node);
	while (is_outermost && (key = LIST_FIRST_ITEM(&dead, struct key, dead_node))) {
		ring_clear(key);
		list_remove(&dead, &key->dead_node);
		tree_remove(&all_keys, &key->node);
		tree_remove(&expiring, &key->expiry_node);
		tree_remove(&named_rings, &key->name_node);
		quota_leave(key->quota, bytes_of(key));
		if (key->ns)
			key->ns->keyring_count--;
		user_ns_putp(&key->ns);
		mem_free(key->payload);
		mem_free(key);
	}
}

long key_set_payload(struct key *key, const void *payload, size_t len)
{
	if (len > key->payload_len && !quota_has_room(key->quota, 0, len - key->payload_len))
		return -EDQUOT;
	char *copy = len ? mem_alloc_object(key->account, USE_MESSAGES, len) : NULL;
	if (len && !copy)
		return -ENOMEM;
	mem_free(key->payload);
	key->payload = len ? memcpy(copy, payload, len) : NULL;
	key->quota->bytes += len - key->payload_len;
	key->payload_len = len;
	return 0;
}

long key_set_owner(struct key *key, uid_t uid)
{
	struct quota *old = key->quota;
	if (uid == key->uid)
		return 0;
	TRY(quota_join(uid, bytes_of(key), false, &key->quota));
	quota_leave(old, bytes_of(key));
	key->uid = uid;
	return 0;
}

void key_set_expiry(struct key *key, int64_t expires)
{
	tree_remove(&expiring, &key->expiry_node);
	if ((key->expires = expires))
		tree_insert(&expiring, &key->expiry_node, (uint64_t)expires);
}

int64_t key_time_now(void)
{
	return clock_read(CLOCK_REALTIME) / SECOND;
}

void key_revoke(struct key *key)
{
	key->is_revoked = true;
	key_set_expiry(key, key_time_now());
	IGNORE(key_set_payload(key, NULL, 0));
	ring_clear(key);
}

void key_invalidate(struct key *key)
{
	OWNED(key) held = key_get(key);
	key->is_invalid = true;
	LIST_FOR_EACH(link, &key->holders, struct link, holder_node)
		ring_unlink(link);
	key->users -= key->users_node.linked;
	list_remove(&users_rings, &key->users_node);
}

void keys_collect(void)
{
	uint64_t due = (uint64_t)MAX(key_time_now() - KEY_COLLECTION_DELAY, INT64_C(0));
	for (struct tree_node *node; (node = tree_at_most(&expiring, due));) {
		struct key *key = container_of(node, struct key, expiry_node);
		tree_remove(&expiring, node);
		key_invalidate(key);
	}
	// More than one call can make, so those of namespaces that have been left do not pile up.
	for (int i = 0; i < 4 && users_rings.first; i++) {
		struct key *ring = LIST_FIRST_ITEM(&users_rings, struct key, users_node);
		list_remove(&users_rings, &ring->users_node);
		list_append(&users_rings, &ring->users_node);
		if (ring->ns->parent && ring->ns->ref.count == ring->ns->keyring_count)
			key_invalidate(ring);
	}
}

long key_check_state(const struct key *key)
{
	if (key->is_invalid || key->is_revoked)
		return key->is_invalid ? -ENOKEY : -EKEYREVOKED;
	if (key->is_negative)
		return -ENOKEY;
	return key->expires && key->expires <= key_time_now() ? -EKEYEXPIRED : 0;
}

long key_permission(struct found_key found, const struct cred *cred, unsigned rights)
{
	const struct key *key = found.key;
	uint32_t all = key->permissions, held = all;
	if (key->uid == cred->fsuid)
		held = all >> 16;
	else if (all >> 8 & MAY_ALL && key->gid != ID_NONE && cred_in_group(cred, key->gid))
		held = all >> 8;
	if (found.is_possessed)
		held |= all >> 24;
	return rights & MAY_ALL & ~held ? -EACCES : 0;
}
