// /proc/keys and /proc/key-users.
#include <stdio.h>

#include "sentry/keys/key.h"

static void show_timeout(const struct key *key, struct text *out)
{
	static const int64_t units[] = { 1, 60, 60 * 60L, 24L * 60 * 60, 7L * 24 * 60 * 60 };
	int64_t left = key->expires - key_time_now();
	size_t unit = 0;
	while (unit + 1 < ARRAY_SIZE(units) && left >= units[unit + 1])
		unit++;
	char text[24];
	snprintf(text, sizeof text, "%ld%c", left / units[unit], "smhdw"[unit]);
	text_printf(out, "%4s", !key->expires ? "perm" : left <= 0 ? "expd" : text);
}

static void show_key(const struct key *key, const struct cred *opener, struct text *out)
{
	text_printf(out, "%08x I%c-Q-%c%c %5ld ", (unsigned)key->node.key,
		    key->is_revoked ? 'R' : '-', key->is_negative ? 'N' : '-',
		    key->is_invalid ? 'i' : '-', key->users);
	show_timeout(key, out);
	text_printf(out, " %08x %5d %5d %-9.9s %s", key->permissions,
		    cred_show_uid(opener, key->uid), cred_show_gid(opener, key->gid),
		    key_type_names[key->type], key->description);
	if (key->is_negative)
		text_printf(out, "\n");
	else if (key->type == KEY_RING && !key->link_count)
		text_printf(out, ": empty\n");
	else
		text_printf(out, ": %zu\n", key->link_count + key->payload_len);
}

void keys_show(struct task *reader, const struct cred *opener, struct text *out)
{
	GUARD(&keys_lock);
	keys_collect();
	TREE_FOR_EACH(key, &all_keys, struct key, node) {
		if (id_to_inside(&opener->user_ns->uids, key->uid) == ID_NONE)
			continue;
		if (key_permission((struct found_key){ key }, opener, MAY_VIEW) == 0 ||
		    (key->permissions & POSSESSOR(MAY_VIEW) && task_possesses(reader, key)))
			show_key(key, opener, out);
	}
}

void keys_show_users(const struct cred *opener, struct text *out)
{
	GUARD(&keys_lock);
	TREE_FOR_EACH(quota, &quotas, struct quota, node) {
		uid_t uid = (uid_t)quota->node.key;
		if (id_to_inside(&opener->user_ns->uids, uid) != ID_NONE)
			text_printf(out, "%5u: %5zu %zu/%zu %zu/%zu %zu/%zu\n",
				    cred_show_uid(opener, uid), quota->keys, quota->keys,
				    quota->keys, quota->keys, quota_limit(uid, false), quota->bytes,
				    quota_limit(uid, true));
	}
}
