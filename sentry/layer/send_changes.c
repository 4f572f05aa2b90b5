// The Sentry's half of `picket diff` and `picket apply`.
#include <stdio.h>

#include "base/text.h"
#include "fs/overlay/changes.h"
#include "sentry/layer/hard_links.h"
#include "sentry/layer/layer.h"
#include "sentry/layer/tar.h"
#include "sentry/layer/transfer_file.h"
#include "sentry/layer/watched.h"

struct sending {
	struct change_visitor visitor;
	struct link_finder finder;
	struct hard_links links;
	struct cred *cred;
	const struct overlays *overlays;
	const struct watched *overlay;
	struct transfer *t;
	enum changes_request request;
	struct text wanted; // paths, each with its NUL
	char path[2 * ABI_PATH_MAX];
	long error; // of what the visitor had to skip, whose path is the last
};

static const struct watched *overlay_holding(const struct overlays *overlays, const char *path)
{
	const struct watched *found = NULL;
	LIST_FOR_EACH(at, &overlays->list, struct watched, node)
		if (overlay_holds(at->mount->root->inode) && item_path_is_within(path, at->path) &&
		    (!found || strlen(at->path) >= strlen(found->path)))
			found = at;
	return found;
}

// Sets s->path. What lies above a wanted path bears on it too.
static bool is_wanted(struct sending *s, const char *path)
{
	if (s->error)
		return false;
	snprintf(s->path, sizeof s->path, "%s%s", s->overlay->path, path);
	for (size_t at = 0; at < s->wanted.len; at += strlen(s->wanted.data + at) + 1)
		if (item_path_is_within(s->path, s->wanted.data + at) ||
		    item_path_is_within(s->wanted.data + at, s->path))
			return overlay_holding(s->overlays, s->path) == s->overlay;
	return false;
}

static long put_base(struct sending *s, struct base base)
{
	return transfer_put(s->t,
			    (struct item){ ITEM_BASE, .ctime = base.ctime, base.digest, s->path });
}

static long send_base(void *context, const char *path, struct base base)
{
	struct sending *s = context;
	// A layer cannot hold such a name, so one that was moved must not be removed.
	if (s->request == CHANGES_BASES_ONLY && strstr(path, "/" WHITEOUT_PREFIX))
		return 0;
	return is_wanted(s, path) ? put_base(s, base) : 0;
}

static long send_change(struct change_visitor *visitor, const struct overlay_change *change)
{
	struct sending *s = container_of(visitor, struct sending, visitor);
	struct inode *inode = change->inode;
	if (inode)
		TRY(hard_links_add(&s->links, inode, change->path));
	if (!is_wanted(s, change->path))
		return s->error;
	mode_t type = inode ? inode_type(inode) : 0;
	if (inode && !change->is_new && !S_ISDIR(type) && !overlay_has_contents(inode))
		TRY(put_base(s, overlay_base_now(inode))); // it follows the host's
	if (S_ISDIR(type) && change->is_new && !change->is_opaque)
		TRY(put_base(s, (struct base){ 0 }));
	if (s->request == CHANGES_BASES_ONLY || (S_ISDIR(type) && !change->is_new))
		return 0;
	if (S_ISDIR(type))
		return transfer_put(s->t, (struct item){ ITEM_FILE, ITEM_IS_WHOLE, inode->attr.mode,
							 .path = s->path });
	if (!S_ISREG(type) && !S_ISLNK(type))
		return transfer_put(s->t, (struct item){ ITEM_REMOVED, .path = s->path });
	OWNED(file) file = NULL;
	long result = S_ISLNK(type) ? transfer_put_symlink(s->t, s->path, inode)
				    : overlay_open_contents(inode, &file);
	if (result == -ENOENT || result == -ESTALE) // it was only moved, and the host's has gone
		return 0;
	return file ? transfer_put_regular(s->t, s->path, inode, file) : result;
}

static long expect_names(void *links, struct inode *file)
{
	return hard_links_expect(links, file);
}

// The overlay knows a host file by one name, which need not be the one that the guest wrote to.
static long send_other_name(struct link_finder *finder, const char *path, struct inode *inode)
{
	struct sending *s = container_of(finder, struct sending, finder);
	if (overlay_has_contents(inode))
		TRY(send_base(s, path, overlay_base_of_link(inode, path)));
	return send_change(&s->visitor, &(struct overlay_change){ path, inode });
}

// What is missing from a whole directory would be taken for removed.
static void fail_at(struct change_visitor *visitor, const char *path, long error)
{
	struct sending *s = container_of(visitor, struct sending, visitor);
	if (s->request != CHANGES_BASES_ONLY && (is_wanted(s, path) || error == -ENAMETOOLONG))
		s->error = s->error ?: error;
}

static bool holds_a_wanted_path(const struct sending *s)
{
	for (size_t at = 0; at < s->wanted.len; at += strlen(s->wanted.data + at) + 1)
		if (overlay_holding(s->overlays, s->wanted.data + at) == s->overlay)
			return true;
	return false;
}

static long send_overlay(struct sending *s)
{
	struct inode *root = s->overlay->mount->root->inode;
	TRY(overlay_note_moved(root));
	if (s->request == CHANGES_TO_APPLY)
		TRY(overlay_detach(root));
	TRY(overlay_visit_bases(root, send_base, s));
	long result = overlay_visit_linked(root, expect_names, &s->links) ?: overlay_visit_changes(root, &s->visitor) ?: hard_links_find(&s->links, s->overlay->mount->root, "", s->cred, &s->finder);
	hard_links_free(&s->links);
	return result == -ETIMEDOUT ? s->error : result ?: s->error;
}

static long obey(struct sending *s)
{
	for (struct item item; TRY(transfer_take(s->t, &item));) {
		const struct watched *holder = overlay_holding(s->overlays, item.path);
		struct base base = { item.ctime, item.digest };
		if (item.kind == ITEM_REQUEST)
			text_append(&s->wanted, item.path, strlen(item.path) + 1);
		else if (holder)
			TRY(overlay_set_base(holder->mount->root->inode,
					     item.path + strlen(holder->path), base));
	}
	if (s->wanted.failed)
		return -ENOMEM;
	LIST_FOR_EACH(watched, &s->overlays->list, struct watched, node) {
		s->overlay = watched;
		if (holds_a_wanted_path(s))
			TRY(send_overlay(s));
	}
	return 0;
}

void overlays_send_changes(const struct overlays *overlays, struct cred *cred,
			   enum changes_request request, hostfd stream)
{
	SCRATCH struct transfer *t = transfer_new(stream);
	if (!t)
		return;
	struct sending s = { { send_change, fail_at, .sees_earlier_runs = true },
			     { send_other_name },
			     .cred = cred,
			     overlays,
			     .t = t,
			     request,
			     { .account = &kernel_account } };
	long result = obey(&s);
	text_free(&s.wanted);
	s.path[ABI_PATH_MAX - 1] = '\0';
	IGNORE(transfer_put(t, (struct item){ result < 0 ? ITEM_FAILED : ITEM_END,
					      .mode = (uint32_t)-result, .path = s.path }));
}
