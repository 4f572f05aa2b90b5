// A keyring's links, and searches through them.
#include <string.h>

#include "sentry/keys/key.h"

enum { NESTING_MAX = 6 };
#define NOT_A_RING (UINT64_C(1) << 63)

static uint64_t visits;

uint64_t key_name_hash(enum key_type type, const char *description)
{
	uint64_t hash = hash_bytes(description, strlen(description), type);
	return type == KEY_RING ? hash & ~NOT_A_RING : hash | NOT_A_RING;
}

static bool is_named(const struct key *key, enum key_type type, const char *description)
{
	return key->type == type && !strcmp(key->description, description);
}

struct link *ring_find(struct key *ring, enum key_type type, const char *description)
{
	uint64_t hash = key_name_hash(type, description);
	for (struct tree_node *node = tree_at_least(&ring->links, hash); node && node->key == hash;
	     node = tree_next(node)) {
		struct link *link = container_of(node, struct link, node);
		if (is_named(link->key, type, description))
			return link;
	}
	return NULL;
}

// False if this search has been in it already, with at least as many levels to go.
static bool enter(struct key *ring, int depth)
{
	if (ring->visit == visits && ring->visit_depth <= depth)
		return false;
	ring->visit = visits;
	ring->visit_depth = depth;
	return true;
}

// A keyring that is reached by a longer way is entered again, since that may be too deep.
static long check_nesting(struct key *key, const struct key *ring, int depth)
{
	if (key == ring)
		return -EDEADLK;
	if (!enter(key, -depth))
		return 0;
	LINK_FOR_EACH(link, key) {
		if (link->key->type != KEY_RING)
			break;
		TRY(depth < NESTING_MAX || link->key == ring
			    ? check_nesting(link->key, ring, depth + 1)
			    : -ELOOP);
	}
	return 0;
}

long ring_link(struct key *ring, struct key *key)
{
	if (ring->type != KEY_RING)
		return -ENOTDIR;
	if (ring->is_revoked || ring->is_restricted)
		return ring->is_revoked ? -EKEYREVOKED : -EPERM;
	visits++;
	TRY(key->type == KEY_RING ? check_nesting(key, ring, 0) : 0);
	return ring_attach(ring, key, false);
}

long ring_attach(struct key *ring, struct key *key, bool may_overrun)
{
	struct link *link = ring_find(ring, key->type, key->description);
	OWNED(key) replaced = link ? link->key : NULL;
	if (link) {
		list_remove(&replaced->holders, &link->holder_node);
	} else {
		SCRATCH struct link *made =
			mem_alloc_object(ring->account, USE_MESSAGES, sizeof *made);
		TRY(made ? key_add_link(ring, may_overrun) : -ENOMEM);
		link = MOVE(made);
		link->ring = ring;
		tree_insert(&ring->links, &link->node, key_name_hash(key->type, key->description));
	}
	link->key = key_get(key);
	list_append(&key->holders, &link->holder_node);
	return 0;
}

void ring_unlink(struct link *link)
{
	OWNED(key) key = link->key;
	tree_remove(&link->ring->links, &link->node);
	list_remove(&key->holders, &link->holder_node);
	key_drop_link(link->ring);
	mem_free(link);
}

void ring_clear(struct key *ring)
{
	LINK_FOR_EACH(link, ring)
		ring_unlink(link);
}

static bool matches(struct found_key found, struct key_search *search)
{
	if (search->key ? found.key != search->key
			: !is_named(found.key, search->type, search->description))
		return false;
	long state = search->key ? 0 : key_check_state(found.key);
	long result = state ?: key_permission(found, search->cred, MAY_SEARCH);
	search->error = result ?: search->error;
	return !result;
}

// A keyring's own keys come before those of the keyrings in it.
static struct key *search_in(struct found_key ring, struct key_search *search, int depth)
{
	if (ring.key->is_invalid || key_permission(ring, search->cred, MAY_SEARCH) < 0 ||
	    !enter(ring.key, depth))
		return NULL;
	const struct link *named = ring_find(ring.key, search->type, search->description);
	if (named && matches((struct found_key){ named->key, ring.is_possessed }, search))
		return named->key;
	LINK_FOR_EACH(link, ring.key) {
		if (link->key->type != KEY_RING || depth == NESTING_MAX)
			break;
		struct key *found = search_in((struct found_key){ link->key, ring.is_possessed },
					      search, depth + 1);
		if (found)
			return found;
	}
	return NULL;
}

struct key *ring_search(struct found_key ring, struct key_search *search)
{
	visits++;
	return matches(ring, search) ? ring.key : search_in(ring, search, 0);
}
