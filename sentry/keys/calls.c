// add_key, request_key and keyctl.
#include <stdio.h>
#include <string.h>

#include "sentry/keys/key.h"
#include "sentry/syscall/handlers.h"
#include "sentry/uaccess/copy.h"

enum {
	TYPE_SIZE = 32,
	NEGATIVE_SECONDS = 60,
	ADDED_MAX = (1 << 20) - 1,
	PERMISSIONS_KNOWN = 0x3f3f3f3f
};

// A call's strings. An unknown type is KEY_TYPES.
struct key_name {
	enum key_type type;
	char description[KEY_DESCRIPTION_SIZE];
};

static long fetch_text(struct task *t, char *text, gaddr at, size_t size)
{
	long len = copy_string_in(t, text, at, size);
	return len == -ENAMETOOLONG ? -EINVAL : len;
}

static long fetch_type(struct task *t, gaddr at, enum key_type *out)
{
	char name[TYPE_SIZE];
	if (!TRY(fetch_text(t, name, at, sizeof name)) || *name == '.')
		return *name ? -EPERM : -EINVAL;
	for (*out = 0; *out < KEY_TYPES && strcmp(name, key_type_names[*out]) != 0;)
		++*out;
	return 0;
}

static long fetch_name(struct task *t, gaddr type, gaddr description, struct key_name *out)
{
	TRY(fetch_type(t, type, &out->type));
	return fetch_text(t, out->description, description, sizeof out->description);
}

static long fetch_payload(struct task *t, gaddr at, size_t len, size_t most, char **out)
{
	if (len > most)
		return -EINVAL;
	if (!len)
		return 0;
	return (*out = mem_alloc_raw(t->account, len)) ? copy_in(t, *out, at, len) : -ENOMEM;
}

static bool payload_suits(enum key_type type, size_t len)
{
	return type == KEY_RING ? !len : len && len <= KEY_PAYLOAD_MAX;
}

static long update(struct key *key, const char *payload, size_t len)
{
	TRY(key_set_payload(key, payload, len));
	key_set_expiry(key, 0);
	key->is_negative = false;
	return 0;
}

static long make(struct task *t, const struct key_name *name, struct key **out)
{
	const struct cred *cred = t->cred;
	const char *colon = strchr(name->description, ':');
	if (!*name->description ||
	    (name->type == KEY_LOGON && (!colon || colon == name->description)))
		return -EINVAL;
	unsigned rights = name->type == KEY_LOGON ? MAY_ALL & ~MAY_READ : MAY_ALL;
	struct key_spec spec = { name->type,
				 name->description,
				 cred->fsuid,
				 cred->fsgid,
				 POSSESSOR(rights) | OWNER(MAY_VIEW),
				 cred->user_ns };
	return key_new(t->account, &spec, out);
}

static long add(struct task *t, const struct key_name *name, const char *payload, size_t len,
		int32_t ring_id)
{
	const struct cred *cred = t->cred;
	const char *description = name->description;
	struct found_key ring;
	TRY(key_lookup(t, ring_id, MAY_WRITE | LOOKUP_CREATES, &ring));
	if (name->type == KEY_TYPES || ring.key->type != KEY_RING)
		return name->type == KEY_TYPES ? -ENODEV : -ENOTDIR;
	if (!payload_suits(name->type, len) || !*description)
		return -EINVAL;
	if (ring.key->is_restricted)
		return -EPERM;
	struct link *old =
		name->type == KEY_RING ? NULL : ring_find(ring.key, name->type, description);
	if (old && !old->key->is_revoked) {
		TRY(key_permission((struct found_key){ old->key, ring.is_possessed }, cred,
				   MAY_WRITE));
		return update(old->key, payload, len) ?: (long)old->key->node.key;
	}
	OWNED(key) key = NULL;
	TRY(make(t, name, &key));
	TRY(key_set_payload(key, payload, len) ?: ring_link(ring.key, key));
	return (long)key->node.key;
}

long sys_add_key(struct task *t, gaddr type, gaddr description, gaddr payload_at, size_t len,
		 int ring)
{
	struct key_name name;
	SCRATCH char *payload = NULL;
	TRY(len > ADDED_MAX ? -EINVAL : fetch_type(t, type, &name.type));
	if (!gaddr_is_null(description))
		TRY(fetch_text(t, name.description, description, sizeof name.description));
	else
		*name.description = '\0';
	if (name.type == KEY_RING && *name.description == '.')
		return -EPERM;
	TRY(fetch_payload(t, payload_at, len, ADDED_MAX, &payload));
	GUARD(&keys_lock);
	keys_collect();
	return add(t, &name, payload, len, ring);
}

static long look_up_optional(struct task *t, int32_t id, struct found_key *out)
{
	*out = (struct found_key){ NULL };
	return id ? key_lookup(t, id, MAY_WRITE | LOOKUP_CREATES, out) : 0;
}

static long give_found(struct task *t, struct found_key found, struct key *destination)
{
	if (destination)
		TRY(key_permission(found, t->cred, MAY_LINK) ?: ring_link(destination, found.key));
	return (long)found.key->node.key;
}

// Where Linux would put the key that it asks a program for.
static long find_default_ring(struct task *t, struct found_key *out)
{
	int chosen = t->keyrings ? t->keyrings->for_requests : KEY_REQKEY_DEFL_DEFAULT;
	int which = chosen == KEY_REQKEY_DEFL_REQUESTOR_KEYRING ? 0 : MAX(chosen - 1, 0);
	while (which < OWN_RINGS && !(t->keyrings && t->keyrings->rings[which]))
		which++;
	int32_t id = which < OWN_RINGS			      ? KEY_SPEC_THREAD_KEYRING - which
		     : chosen == KEY_REQKEY_DEFL_USER_KEYRING ? KEY_SPEC_USER_KEYRING
							      : KEY_SPEC_USER_SESSION_KEYRING;
	return key_lookup(t, id, MAY_WRITE | LOOKUP_ANY_STATE, out);
}

long sys_request_key(struct task *t, gaddr type, gaddr description, gaddr callout, int ring_id)
{
	struct key_name name;
	char unused[ABI_PAGE];
	TRY(fetch_name(t, type, description, &name));
	TRY(gaddr_is_null(callout) ? 0 : fetch_text(t, unused, callout, sizeof unused));
	GUARD(&keys_lock);
	keys_collect();
	struct found_key ring;
	TRY(look_up_optional(t, ring_id, &ring));
	struct key_search search = { t->cred, NULL, name.type, name.description, -ENOKEY };
	struct key *key = name.type == KEY_TYPES ? NULL : task_search(t, &search);
	if (key)
		return give_found(t, (struct found_key){ key, true }, ring.key);
	if (search.error != -ENOKEY || gaddr_is_null(callout) || name.type == KEY_TYPES)
		return search.error;
	// As when Linux finds no program to ask, it leaves a key that says so.
	OWNED(key) negative = NULL;
	TRY(name.type == KEY_RING ? -EPERM : ring.key ? 0 : find_default_ring(t, &ring));
	TRY(make(t, &name, &negative));
	negative->is_negative = true;
	key_set_expiry(negative, key_time_now() + NEGATIVE_SECONDS);
	return ring_link(ring.key, negative) ?: -ENOKEY;
}

static long search_ring(struct task *t, int32_t ring_id, gaddr type, gaddr description,
			int32_t destination_id)
{
	struct key_name name;
	struct found_key ring, destination;
	TRY(fetch_name(t, type, description, &name));
	TRY(key_lookup(t, ring_id, MAY_SEARCH, &ring));
	OWNED(key) held = key_get(ring.key); // the next lookup can replace a session keyring
	TRY(look_up_optional(t, destination_id, &destination));
	if (name.type == KEY_TYPES || ring.key->type != KEY_RING)
		return name.type == KEY_TYPES ? -ENOKEY : -ENOTDIR;
	struct key_search search = { t->cred, NULL, name.type, name.description, -ENOKEY };
	struct key *key = ring_search(ring, &search);
	return key ? give_found(t, (struct found_key){ key, ring.is_possessed }, destination.key)
		   : search.error;
}

static long update_by_id(struct task *t, int32_t id, gaddr payload_at, size_t len)
{
	SCRATCH char *payload = NULL;
	struct found_key found;
	TRY(fetch_payload(t, payload_at, len, ABI_PAGE, &payload));
	TRY(key_lookup(t, id, MAY_WRITE, &found));
	if (found.key->type == KEY_RING)
		return -EOPNOTSUPP;
	return len ? update(found.key, payload, len) : -EINVAL;
}

static bool is_admin(const struct task *t)
{
	return cred_capable(t->cred, CAP_SYS_ADMIN);
}

static long change_owner(struct task *t, int32_t id, uint32_t user, uint32_t group)
{
	const struct cred *cred = t->cred;
	uid_t uid = id_to_global(&cred->user_ns->uids, user);
	gid_t gid = id_to_global(&cred->user_ns->gids, group);
	if ((user != ID_NONE && uid == ID_NONE) || (group != ID_NONE && gid == ID_NONE))
		return -EINVAL;
	if (user == ID_NONE && group == ID_NONE)
		return 0;
	struct found_key found;
	TRY(key_lookup(t, id, MAY_SETATTR | LOOKUP_CREATES | LOOKUP_ANY_STATE, &found));
	struct key *key = found.key;
	if (((uid != ID_NONE && uid != key->uid) ||
	     (gid != ID_NONE && gid != key->gid && !cred_in_group(cred, gid))) &&
	    !is_admin(t))
		return -EACCES;
	TRY(uid == ID_NONE ? 0 : key_set_owner(key, uid));
	key->gid = gid == ID_NONE ? key->gid : gid;
	return 0;
}

// Gives the size that is needed, and copies only if all fits.
static long tell(struct task *t, gaddr out, size_t room, const void *data, size_t len)
{
	TRY(gaddr_is_null(out) || room < len ? 0 : copy_out(t, out, data, len));
	return (long)len;
}

static long describe(struct task *t, int32_t id, gaddr out, size_t room)
{
	struct found_key found;
	TRY(key_lookup(t, id, MAY_VIEW, &found));
	const struct key *key = found.key;
	char text[KEY_DESCRIPTION_SIZE + 64];
	int len = snprintf(text, sizeof text, "%s;%d;%d;%08x;%s", key_type_names[key->type],
			   cred_show_uid(t->cred, key->uid), cred_show_gid(t->cred, key->gid),
			   key->permissions, key->description);
	return tell(t, out, room, text, (size_t)len + 1);
}

static long read_key(struct task *t, int32_t id, gaddr out, size_t room)
{
	struct found_key found;
	if (key_lookup(t, id, LOOKUP_ANY_STATE, &found) < 0)
		return -ENOKEY;
	struct key *key = found.key;
	if (!found.is_possessed)
		TRY(key_permission(found, t->cred, MAY_READ));
	TRY(key->type == KEY_LOGON ? -EOPNOTSUPP : key_check_state(key));
	if (key->type != KEY_RING)
		return tell(t, out, room, key->payload, key->payload_len);
	if (!gaddr_is_null(out) && room % sizeof(int32_t))
		return -EINVAL;
	SCRATCH int32_t *serials = NEW_ARRAY(t->account, int32_t, key->link_count);
	if (!serials)
		return -ENOMEM;
	size_t count = 0;
	LINK_FOR_EACH(link, key)
		serials[count++] = (int32_t)link->key->node.key;
	return tell(t, out, room, serials, count * sizeof *serials);
}

static long unlink_key(struct key *ring, const struct key *key)
{
	if (ring->type != KEY_RING)
		return -ENOTDIR;
	struct link *link = ring_find(ring, key->type, key->description);
	if (!link || link->key != key)
		return -ENOENT;
	ring_unlink(link);
	return 0;
}

// Either keyring may be 0. Each lookup can replace a session keyring, so all are held.
static long relink(struct task *t, int32_t id, int32_t from_id, int32_t to_id, unsigned flags)
{
	struct found_key found, from = { NULL }, to;
	TRY(look_up_optional(t, to_id, &to));
	OWNED(key) to_ring = key_get(to.key);
	TRY(from_id ? key_lookup(t, from_id, MAY_WRITE, &from) : 0);
	OWNED(key) from_ring = key_get(from.key);
	TRY(key_lookup(t, id, to_id ? MAY_LINK | LOOKUP_CREATES : LOOKUP_ANY_STATE, &found));
	OWNED(key) key = key_get(found.key);
	if (!to_ring || !from_ring)
		return to_ring ? ring_link(to_ring, key) : unlink_key(from_ring, key);
	if (from_ring == to_ring)
		return 0;
	if (from_ring->type != KEY_RING || to_ring->type != KEY_RING)
		return -ENOTDIR;
	const struct link *link = ring_find(from_ring, key->type, key->description);
	if (!link || link->key != key)
		return -ENOENT;
	if (flags & KEYCTL_MOVE_EXCL && ring_find(to_ring, key->type, key->description))
		return -EEXIST;
	return ring_link(to_ring, key) ?: unlink_key(from_ring, key);
}

static long choose_default(struct task *t, int chosen)
{
	if (!keyrings_of(t))
		return -ENOMEM;
	int old = t->keyrings->for_requests;
	if (chosen < KEY_REQKEY_DEFL_NO_CHANGE || chosen > KEY_REQKEY_DEFL_REQUESTOR_KEYRING ||
	    chosen == KEY_REQKEY_DEFL_GROUP_KEYRING)
		return -EINVAL;
	if (chosen == KEY_REQKEY_DEFL_THREAD_KEYRING || chosen == KEY_REQKEY_DEFL_PROCESS_KEYRING)
		TRY(key_lookup(t, -chosen, LOOKUP_CREATES | LOOKUP_ANY_STATE,
			       &(struct found_key){ NULL }));
	t->keyrings->for_requests = chosen == KEY_REQKEY_DEFL_NO_CHANGE ? old : chosen;
	return old;
}

// None of our types can vouch for a key, so the only restriction is to take no more.
static long restrict_ring(struct task *t, int32_t id, gaddr type_at, gaddr restriction)
{
	struct found_key found;
	enum key_type type = KEY_TYPES;
	TRY(key_lookup(t, id, MAY_SETATTR, &found));
	if (gaddr_is_null(type_at) != gaddr_is_null(restriction))
		return -EINVAL;
	TRY(gaddr_is_null(type_at) ? 0 : fetch_type(t, type_at, &type));
	if (found.key->type != KEY_RING)
		return -ENOTDIR;
	if (!gaddr_is_null(type_at))
		return type == KEY_TYPES ? -ENOKEY : -ENOENT;
	if (found.key->is_restricted)
		return -EEXIST;
	found.key->is_restricted = true;
	return 0;
}

static long tell_capabilities(struct task *t, gaddr out, size_t room)
{
	static const uint8_t has[2] = { KEYCTL_CAPS0_CAPABILITIES | KEYCTL_CAPS0_INVALIDATE |
						KEYCTL_CAPS0_RESTRICT_KEYRING | KEYCTL_CAPS0_MOVE,
					KEYCTL_CAPS1_NS_KEYRING_NAME };
	struct iobuf buf = iobuf_of_guest(t, out, room);
	IGNORE(iobuf_write(&buf, has, sizeof has));
	IGNORE(iobuf_zero(&buf, buf.left));
	return buf.left ? -EFAULT : (long)sizeof has;
}

static long join(struct task *t, gaddr name_at)
{
	char name[KEY_DESCRIPTION_SIZE];
	if (gaddr_is_null(name_at))
		return session_join(t, NULL);
	if (!TRY(fetch_text(t, name, name_at, sizeof name)) || *name == '.')
		return *name ? -EPERM : -EINVAL;
	return session_join(t, name);
}

long sys_keyctl(struct task *t, int command, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
	int32_t id = (int32_t)a;
	struct found_key found;
	GUARD(&keys_lock);
	keys_collect();
	switch (command) {
	case KEYCTL_GET_KEYRING_ID:
		TRY(key_lookup(t, id, MAY_SEARCH | ((int)b ? LOOKUP_CREATES : 0), &found));
		return (long)found.key->node.key;
	case KEYCTL_JOIN_SESSION_KEYRING:
		return join(t, gaddr_of(a));
	case KEYCTL_UPDATE:
		return update_by_id(t, id, gaddr_of(b), c);
	case KEYCTL_REVOKE:
		TRY(key_lookup(t, id, MAY_WRITE, &found) ? key_lookup(t, id, MAY_SETATTR, &found)
							 : 0);
		key_revoke(found.key);
		return 0;
	case KEYCTL_CHOWN:
		return change_owner(t, id, (uint32_t)b, (uint32_t)c);
	case KEYCTL_SETPERM:
		if ((uint32_t)b & ~PERMISSIONS_KNOWN)
			return -EINVAL;
		TRY(key_lookup(t, id, MAY_SETATTR | LOOKUP_CREATES | LOOKUP_ANY_STATE, &found));
		if (found.key->uid != t->cred->fsuid && !is_admin(t))
			return -EACCES;
		found.key->permissions = (uint32_t)b;
		return 0;
	case KEYCTL_DESCRIBE:
		return describe(t, id, gaddr_of(b), (unsigned)c);
	case KEYCTL_CLEAR:
		TRY(key_lookup(t, id, MAY_WRITE | LOOKUP_CREATES, &found));
		ring_clear(found.key);
		return found.key->type == KEY_RING ? 0 : -ENOTDIR;
	case KEYCTL_LINK:
		return (int32_t)b ? relink(t, id, 0, (int32_t)b, 0) : -EINVAL;
	case KEYCTL_UNLINK:
		return (int32_t)b ? relink(t, id, (int32_t)b, 0, 0) : -EINVAL;
	case KEYCTL_MOVE:
		return (int32_t)b && (int32_t)c && !((unsigned)d & ~KEYCTL_MOVE_EXCL)
			       ? relink(t, id, (int32_t)b, (int32_t)c, (unsigned)d)
			       : -EINVAL;
	case KEYCTL_SEARCH:
		return search_ring(t, id, gaddr_of(b), gaddr_of(c), (int32_t)d);
	case KEYCTL_READ:
		return read_key(t, id, gaddr_of(b), c);
	case KEYCTL_INSTANTIATE:
	case KEYCTL_INSTANTIATE_IOV:
	case KEYCTL_NEGATE:
	case KEYCTL_REJECT: // nobody has the authority, since no key is under construction
		return -EPERM;
	case KEYCTL_ASSUME_AUTHORITY:
		return id < 0 ? -EINVAL : id ? -ENOKEY : 0;
	case KEYCTL_SET_REQKEY_KEYRING:
		return choose_default(t, id);
	case KEYCTL_SET_TIMEOUT:
		TRY(key_lookup(t, id, MAY_SETATTR | LOOKUP_CREATES, &found));
		key_set_expiry(found.key, (unsigned)b ? key_time_now() + (unsigned)b : 0);
		return 0;
	case KEYCTL_GET_SECURITY:
		TRY(key_lookup(t, id, MAY_VIEW, &found));
		return tell(t, gaddr_of(b), c, "", 1);
	case KEYCTL_SESSION_TO_PARENT:
		return session_give_to_parent(t);
	case KEYCTL_INVALIDATE:
		TRY(key_lookup(t, id, MAY_SEARCH, &found));
		key_invalidate(found.key);
		return 0;
	case KEYCTL_RESTRICT_KEYRING:
		return restrict_ring(t, id, gaddr_of(b), gaddr_of(c));
	case KEYCTL_CAPABILITIES:
		return tell_capabilities(t, gaddr_of(a), b);
	default:
		return -EOPNOTSUPP;
	}
}
