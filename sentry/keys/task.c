// The keyrings of tasks and of users, and how a task comes by a key.
#include <stdio.h>
#include <string.h>

#include "sentry/keys/key.h"

static struct key *next_named(struct key *after, const struct user_ns *ns, const char *name)
{
	uint64_t hash = key_name_hash(KEY_RING, name);
	struct tree_node *node =
		after ? tree_next(&after->name_node) : tree_at_least(&named_rings, hash);
	for (; node && node->key == hash; node = tree_next(node)) {
		struct key *ring = container_of(node, struct key, name_node);
		if (ring->ns == ns && !ring->is_invalid && !strcmp(ring->description, name))
			return ring;
	}
	return NULL;
}

static long user_ring(struct task *t, bool is_for_sessions, bool creates, struct key **out)
{
	const struct cred *cred = t->cred;
	char name[32];
	snprintf(name, sizeof name, is_for_sessions ? "_uid_ses.%u" : "_uid.%u",
		 id_to_inside(&cred->user_ns->uids, cred->uid));
	for (*out = NULL; (*out = next_named(*out, cred->user_ns, name));)
		if ((*out)->users_node.linked)
			return 0;
	if (!creates)
		return -ENOKEY;
	struct key *inner = NULL;
	TRY(is_for_sessions ? user_ring(t, false, true, &inner) : 0);
	struct key_spec spec = { KEY_RING,
				 name,
				 cred->uid,
				 ID_NONE,
				 POSSESSOR(MAY_ALL & ~MAY_SETATTR) | OWNER(MAY_ALL),
				 cred->user_ns };
	OWNED(key) ring = NULL;
	TRY(key_new(t->account, &spec, &ring));
	TRY(inner ? ring_link(ring, inner) : 0);
	list_append(&users_rings, &ring->users_node);
	*out = MOVE(ring);
	return 0;
}

struct keyrings *keyrings_of(struct task *t)
{
	if (!t->keyrings)
		t->keyrings = NEW(t->account, struct keyrings);
	return t->keyrings;
}

// `name` is NULL for a keyring that is made for the task.
static long own_ring_new(struct task *t, enum own_ring which, const char *name, struct key **out)
{
	static const char *const names[OWN_RINGS] = { "_tid", "_pid", "_ses" };
	const struct cred *cred = t->cred;
	bool is_session = which == SESSION_RING;
	unsigned rights = MAY_VIEW | (is_session ? MAY_READ : 0) | (name ? MAY_LINK : 0);
	struct key_spec spec = { KEY_RING,
				 name ?: names[which],
				 cred->uid,
				 cred->gid,
				 POSSESSOR(MAY_ALL) | OWNER(rights),
				 cred->user_ns,
				 .may_overrun = !name && !t->keyrings->rings[which] };
	return key_new(t->account, &spec, out);
}

static void own_ring_set(struct task *t, enum own_ring which, struct key *ring)
{
	OWNED(key) old = t->keyrings->rings[which];
	t->keyrings->rings[which] = key_get(ring);
}

// Without one, the user's stands in for a session keyring.
static long own_ring(struct task *t, enum own_ring which, bool creates, struct key **out)
{
	if (!keyrings_of(t))
		return -ENOMEM;
	struct key *ring = t->keyrings->rings[which];
	OWNED(key) made = NULL;
	if (creates && (!ring || ring->users_node.linked))
		TRY(own_ring_new(t, which, NULL, &made));
	else if (!ring)
		TRY(which == SESSION_RING ? user_ring(t, true, true, &ring) : -ENOKEY);
	own_ring_set(t, which, *out = made ?: ring);
	return 0;
}

struct key *task_search(struct task *t, struct key_search *search)
{
	for (int which = 0; which < OWN_RINGS; which++) {
		struct key *ring = t->keyrings ? t->keyrings->rings[which] : NULL, *found;
		if (!ring && (which != SESSION_RING || user_ring(t, true, false, &ring) < 0))
			continue;
		if ((found = ring_search((struct found_key){ ring, true }, search)))
			return found;
	}
	return NULL;
}

bool task_possesses(struct task *t, const struct key *key)
{
	return task_search(t, &(struct key_search){ t->cred, key, key->type, key->description });
}

static long find(struct task *t, int32_t id, bool creates, struct key **out)
{
	switch (id) {
	case KEY_SPEC_THREAD_KEYRING:
	case KEY_SPEC_PROCESS_KEYRING:
	case KEY_SPEC_SESSION_KEYRING:
		return own_ring(t, KEY_SPEC_THREAD_KEYRING - id, creates, out);
	case KEY_SPEC_USER_KEYRING:
	case KEY_SPEC_USER_SESSION_KEYRING:
		TRY(user_ring(t, true, true, out));
		return user_ring(t, id == KEY_SPEC_USER_SESSION_KEYRING, true, out);
	case KEY_SPEC_REQKEY_AUTH_KEY:
	case KEY_SPEC_REQUESTOR_KEYRING:
		return -ENOKEY;
	default:
		return id < 1 ? -EINVAL : (*out = key_by_serial(id)) ? 0 : -ENOKEY;
	}
}

long key_lookup(struct task *t, int32_t id, unsigned needs, struct found_key *out)
{
	struct key *key;
	TRY(find(t, id, needs & LOOKUP_CREATES, &key));
	TRY(needs & LOOKUP_ANY_STATE ? 0 : key_check_state(key));
	*out = (struct found_key){ key, id < 0 || task_possesses(t, key) };
	return key_permission(*out, t->cred, needs);
}

long session_join(struct task *t, const char *name)
{
	if (!keyrings_of(t))
		return -ENOMEM;
	struct key *ring = NULL;
	while (name && (ring = next_named(ring, t->cred->user_ns, name)) &&
	       (ring->is_revoked || id_to_inside(&t->cred->user_ns->uids, ring->uid) == ID_NONE ||
		key_permission((struct found_key){ ring }, t->cred, MAY_SEARCH) < 0))
		continue;
	if (ring && ring == t->keyrings->rings[SESSION_RING])
		return 0;
	OWNED(key) made = NULL;
	TRY(ring ? 0 : own_ring_new(t, SESSION_RING, name, &made));
	own_ring_set(t, SESSION_RING, ring = ring ?: made);
	return (long)ring->node.key;
}

static bool has_only_ids_of(const struct cred *cred, const struct cred *other)
{
	return cred->uid == other->euid && cred->euid == other->euid && cred->suid == other->euid &&
	       cred->gid == other->egid && cred->egid == other->egid && cred->sgid == other->egid;
}

long session_give_to_parent(struct task *t)
{
	struct found_key own;
	TRY(key_lookup(t, KEY_SPEC_SESSION_KEYRING, MAY_LINK, &own));
	GUARD(&tasks_lock);
	struct task *parent = t->process->parent_thread;
	if (!parent || parent->is_idle || parent->waiter.killed ||
	    parent->process->thread_count > 1)
		return -EPERM;
	if (!keyrings_of(parent))
		return -ENOMEM;
	const struct key *old = parent->keyrings->rings[SESSION_RING];
	uid_t uid = t->cred->euid;
	if (old != own.key && (!has_only_ids_of(task_real_cred_locked(parent), t->cred) ||
			       own.key->uid != uid || (old && old->uid != uid)))
		return -EPERM;
	own_ring_set(parent, SESSION_RING, own.key);
	return 0;
}

long keys_inherit(struct task *parent, struct task *child, bool is_thread)
{
	if (!parent->keyrings)
		return 0;
	GUARD(&keys_lock);
	const struct keyrings *from = parent->keyrings;
	if (!keyrings_of(child))
		return -ENOMEM;
	child->keyrings->for_requests = from->for_requests;
	for (int which = is_thread ? PROCESS_RING : SESSION_RING; which < OWN_RINGS; which++)
		own_ring_set(child, which, from->rings[which]);
	return 0;
}

void keys_exec(struct task *t)
{
	if (!t->keyrings)
		return;
	GUARD(&keys_lock);
	own_ring_set(t, THREAD_RING, NULL);
	own_ring_set(t, PROCESS_RING, NULL);
}

void keys_release(struct task *t)
{
	GUARD(&keys_lock); // first, since a child may be giving it a session keyring
	for (int which = 0; t->keyrings && which < OWN_RINGS; which++)
		own_ring_set(t, which, NULL);
	mem_free(atomic_exchange(&t->keyrings, NULL));
}

void keys_forget(const struct account *account)
{
	GUARD(&keys_lock);
	for (struct tree_node *node = tree_at_least(&all_keys, 0); node;) {
		uint64_t next = node->key + 1;
		struct key *key = container_of(node, struct key, node);
		if (key->account == account)
			key_invalidate(key);
		node = tree_at_least(&all_keys, next);
	}
}
