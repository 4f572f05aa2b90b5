// Adding to a name view what a stub has lacked.
//
// The VFS cannot be asked under views_lock. So an entry is linked to its inode first, then the VFS
// is asked, and the answer is published only if nothing has revoked the entry meanwhile.
#include <dirent.h>
#include <unistd.h>

#include "fs/vfs/view_internal.h"

void inquiry_free(struct inquiry *inquiry)
{
	path_put(&inquiry->path);
	dentry_putp(&inquiry->dir);
}

// Also as a reader of the dentry cache, so that the entry's weak path may be taken.
static long inquiry_begin_locked(const struct lesson *lesson, const struct shown *shown,
				 struct inquiry *out)
{
	if (!shown || !shown->path.mount)
		return -ESTALE;
	const struct dentry *dentry = shown->path.dentry;
	out->ref = shown_ref(shown);
	out->revocations = shown->revocations;
	out->may_read = shown->entry->until >= lesson->epoch && shown->entry->rights & 1 << R_OK;
	out->has_status = shown->entry->status.until >= lesson->epoch;
	out->has_data = shown->entry->data.until >= lesson->epoch;
	out->since = dentry->checked_at;
	out->path = path_get(&shown->path);
	if (shown->parent && dentry != shown->path.mount->root) {
		out->dir = dentry_get(dentry->parent);
		*(char *)mempcpy(out->name, dentry->name, dentry->name_len) = '\0';
	}
	atomic_thread_fence(memory_order_seq_cst);
	return dentry->inode->changers || inode_real(dentry->inode)->changers ? -ESTALE : 0;
}

static long inquiry_begin_at(const struct lesson *lesson, view_ref ref, struct inquiry *out)
{
	DCACHE_READ();
	GUARD(&views_lock);
	const struct shown *shown = shown_of(lesson->view, ref);
	if (shown && (shown->entry->until < lesson->epoch || shown->entry->flags & VIEW_OPAQUE))
		return -ESTALE;
	return inquiry_begin_locked(lesson, shown, out);
}

// Nothing is published from a directory of a volume without reports.
static bool lacks_reports(struct inode *inode, bool for_listing)
{
	return inode->fs->is_volume && inode_is_dir(inode) &&
	       !inode->ops->seek_reports(inode, for_listing);
}

long inquiry_begin(const struct lesson *lesson, view_ref ref, bool for_listing, struct inquiry *out)
{
	TRY(inquiry_begin_at(lesson, ref, out));
	struct inode *inode = path_inode(&out->path);
	if (lacks_reports(inode, for_listing))
		return -ESTALE;
	if (inode->fs->is_volume && inode_is_dir(inode))
		out->since = lookup_serial();
	return 0;
}

long inquiry_commit(const struct lesson *lesson, const struct inquiry *inquiry, size_t part,
		    const void *data, size_t size)
{
	struct term term = term_of_inode(lesson, path_inode(&inquiry->path), inquiry->since);
	WRITING(lesson->view);
	struct shown *shown = shown_of(lesson->view, inquiry->ref);
	int64_t until = term_accept_locked(lesson, term);
	if (!shown || shown->revocations != inquiry->revocations || !until)
		return -ESTALE;
	part_set(lesson->view, (struct view_part *)((char *)shown->entry + part), data, size,
		 until);
	return 0;
}

static bool is_published(const struct inode *inode)
{
	return inode->fs->tells_changes;
}

// Whether each directory from the root down may be listed and searched now.
static bool is_in_reach_locked(const struct lesson *lesson, const struct shown *dir)
{
	if (!dir)
		return false;
	for (; dir; dir = dir->parent)
		if (dir->entry->until < lesson->epoch || !(dir->entry->flags & VIEW_WALKABLE))
			return false;
	return true;
}

static uint8_t rights_to(const struct path *path, const struct cred *cred)
{
	unsigned rights = 0;
	for (int access = 0; access <= (R_OK | W_OK | X_OK); access++)
		rights |= (path_access(path, cred, access) == 0) << access;
	return (uint8_t)rights;
}

// What an entry says besides its parts.
struct description {
	struct attr attr; // the mode and owner
	uint8_t flags, rights;
	long target_len;
	char target[ABI_PATH_MAX];
};

static long describe(const struct lesson *lesson, const struct inquiry *inquiry, struct term term,
		     struct description *out)
{
	struct inode *inode = path_inode(&inquiry->path);
	const struct cred *cred = lesson->view->cred;
	out->attr = (struct attr){ READ_ONCE(inode->attr.mode), READ_ONCE(inode->attr.uid),
				   READ_ONCE(inode->attr.gid) };
	out->flags = out->rights = 0;
	out->target_len = 0;
	if (!is_published(inode) || !term.until ||
	    (inode_type(inode) == S_IFLNK && link_read_sets_atime(&inquiry->path))) {
		out->flags = VIEW_OPAQUE;
		return 0;
	}
	out->rights = rights_to(&inquiry->path, cred);
	bool is_walkable = inode_is_dir(inode) && !inode->ignores_case && out->rights & 1 << R_OK &&
			   out->rights & 1 << X_OK;
	if (inode_type(inode) == S_IFLNK) {
		out->target_len = TRY(inode_readlink(inode, out->target));
		is_walkable = out->target_len && inquiry->dir &&
			      !(inquiry->path.mount->flags & MS_NOSYMFOLLOW) &&
			      may_follow_link(inquiry->dir->inode, inode, cred);
	}
	out->flags =
		(is_walkable ? VIEW_WALKABLE : 0) | (inode->fs->is_volume ? VIEW_ON_VOLUME : 0);
	return 0;
}

// Only the host can change these without a revocation.
static bool has_other_rights(const struct shown *shown, const struct description *now,
			     const struct inode *host)
{
	return shown->mode != now->attr.mode || shown->uid != now->attr.uid ||
	       shown->gid != now->attr.gid || shown->entry->rights != now->rights ||
	       (shown->entry->flags ^ now->flags) & VIEW_OPAQUE || shown->host.inode != host;
}

static struct term term_of_entry(const struct lesson *lesson, const struct inquiry *inquiry)
{
	struct inode *inode = path_inode(&inquiry->path);
	if (inquiry->dir)
		return term_of_name(lesson, inquiry->dir->inode, inquiry->name, inode,
				    inquiry->since);
	if (!inode->fs->is_volume)
		return term_of_inode(lesson, inode, 0);
	// No lookup has checked the root of a mount.
	struct attr attr;
	if (!inode_is_dir(inode) || lacks_reports(inode, true))
		return (struct term){ 0 };
	uint64_t since = lookup_serial();
	return inode_getattr(inode, false, &attr) < 0 ? (struct term){ 0 }
						      : term_of_inode(lesson, inode, since);
}

// Makes a new or expired entry hold.
static long confirm(const struct lesson *lesson, const struct inquiry *inquiry)
{
	struct inode *inode = path_inode(&inquiry->path);
	UNZEROED struct description now;
	struct term term = term_of_entry(lesson, inquiry);
	TRY(describe(lesson, inquiry, term, &now));
	OWNED(inode)
	host = inode_is_dir(inode) ? view_host_inode(inode) : inode_get(inode_real(inode));
	struct inode *lower = host == inode ? NULL : host;
	if (!term.until) // so that nobody tries again in this epoch
		term.until = lesson->epoch;
	WRITING(lesson->view);
	struct shown *shown = shown_of(lesson->view, inquiry->ref);
	int64_t until = term_accept_locked(lesson, term);
	if (!shown || !until)
		return -ESTALE;
	struct view_entry *entry = shown->entry;
	if (entry->until && has_other_rights(shown, &now, lower)) {
		shown_remove(shown);
		return -ESTALE;
	}
	if (!entry->until) {
		shown->mode = now.attr.mode;
		shown->uid = now.attr.uid;
		shown->gid = now.attr.gid;
		entry->type = IFTODT(now.attr.mode);
		entry->flags = now.flags;
		entry->rights = now.rights;
		if (lower)
			shown_link(shown, &shown->host, lower);
	}
	if (now.target_len && !entry->data.at)
		part_set(lesson->view, &entry->data, now.target, (size_t)now.target_len,
			 VIEW_FOR_EVER);
	entry->until = MAX(entry->until, until);
	return 0;
}

static long add_root(const struct lesson *lesson, view_ref *out)
{
	INQUIRY(inquiry);
	{
		struct name_view *view = lesson->view;
		DCACHE_READ();
		WRITING(view);
		// The view would be retired if its caller had another root by now.
		const struct path *root = &lesson->question->name->fs->root;
		// ".." leads into a mount on the root, and "/" does not. An entry cannot be both.
		struct path above = *root;
		path_descend_locked(&above);
		if (!path_equal(&above, root))
			return -ESTALE;
		TRY(inquiry_begin_locked(
			lesson,
			view->top ?: shown_add(view, NULL, (struct view_name){ "", 0 }, root),
			&inquiry));
	}
	*out = inquiry.ref;
	return confirm(lesson, &inquiry);
}

// Gives the directory's path too. Where the cache has the name, no lock of a directory is needed.
static long look_up(const struct lesson *lesson, view_ref dir, const char *name, struct path *at,
		    struct dentry **out)
{
	uint64_t horizon = lookup_horizon();
	{
		DCACHE_READ();
		GUARD(&views_lock);
		const struct shown *shown = shown_of(lesson->view, dir);
		if (!is_in_reach_locked(lesson, shown))
			return -ESTALE;
		*at = path_get(&shown->path);
		// On a volume, any walk of this epoch will do, since reports cover the time after
		// it.
		struct dentry *found =
			dentry_find_locked(at->dentry, name, strlen(name), horizon, horizon);
		*out = found ? dentry_get(found) : NULL;
	}
	if (lacks_reports(path_inode(at), false))
		return -ESTALE;
	if (*out)
		return 0;
	GUARD(&path_inode(at)->lock);
	return dentry_fetch(at->dentry, &(struct lookup){ name, "", lesson->open_flags }, out);
}

// The dentry is the name's for as long as the entry is there.
static struct shown *enter_locked(const struct lesson *lesson, view_ref dir_ref,
				  struct view_name name, struct dentry *dentry)
{
	struct shown *dir = shown_of(lesson->view, dir_ref);
	if (!dir || !dentry->cached || dentry->parent != dir->path.dentry ||
	    dentry->name_len != name.len || memcmp(dentry->name, name.text, name.len) != 0)
		return NULL;
	struct path path = { dir->path.mount, dentry };
	path_descend_locked(&path);
	return shown_child(dir, name) ?: shown_add(lesson->view, dir, name, &path);
}

static long add_miss(const struct lesson *lesson, view_ref dir, struct view_name name,
		     const char *text, struct inode *parent, struct dentry *dentry)
{
	view_ref ref;
	{
		DCACHE_READ();
		WRITING(lesson->view);
		const struct shown *shown = enter_locked(lesson, dir, name, dentry);
		if (!shown)
			return -ESTALE;
		ref = shown_ref(shown);
	}
	struct term term = term_of_name(lesson, parent, text, NULL, dentry->checked_at);
	WRITING(lesson->view);
	struct shown *shown = shown_of(lesson->view, ref);
	if (!shown)
		return -ESTALE;
	shown->entry->flags = VIEW_MISSING;
	shown->entry->until = term_accept_locked(lesson, term);
	return 0;
}

long view_add_entry(const struct lesson *lesson, view_ref dir, struct view_name name, view_ref *out)
{
	char text[ABI_NAME_MAX + 1];
	*(char *)mempcpy(text, name.text, name.len) = '\0';
	OWNED_PATH(parent);
	OWNED(dentry) dentry = NULL;
	TRY(look_up(lesson, dir, text, &parent, &dentry));
	if (!dentry->inode) {
		if (!lesson->question->is_private)
			TRY(add_miss(lesson, dir, name, text, path_inode(&parent), dentry));
		return -ENOENT;
	}
	INQUIRY(inquiry);
	{
		DCACHE_READ();
		WRITING(lesson->view);
		TRY(inquiry_begin_locked(lesson, enter_locked(lesson, dir, name, dentry),
					 &inquiry));
	}
	*out = inquiry.ref;
	return confirm(lesson, &inquiry);
}

long view_add_status(const struct lesson *lesson, view_ref ref)
{
	INQUIRY(inquiry);
	TRY(inquiry_begin(lesson, ref, false, &inquiry));
	if (inquiry.has_status)
		return 0;
	struct inode *inode = path_inode(&inquiry.path);
	// The times of a FIFO change without a word.
	if (inode->writers > 0 || inode_real(inode)->writers > 0 || inode_type(inode) == S_IFIFO)
		return -ESTALE;
	struct attr attr;
	TRY(inode_getattr(inode, !(inode->fs->is_volume && inode_is_dir(inode)), &attr));
	struct file_status status = file_status_of(lesson->view->cred, &attr, &inquiry.path);
	return inquiry_commit(lesson, &inquiry, offsetof(struct view_entry, status), &status,
			      sizeof status);
}

// Where a walk has ended.
struct arrival {
	view_ref ref, dir;
	bool has_status;
	mode_t type;
};

// Walks as a stub does, and adds each name that it lacks.
static long walk_and_add(const struct lesson *lesson, struct view_walk *walk, view_ref at,
			 struct arrival *out)
{
	const struct view_header *header = walk->view;
	for (const char *added = NULL;;) {
		uint64_t sequence = view_read_begin(header);
		walk->at = view_entry_of(header, at);
		int links = walk->links;
		long result = walk->at ? view_walk(walk) : VIEW_CANNOT_TELL;
		if (walk->at && walk->at->flags & VIEW_ON_VOLUME)
			*lesson->is_on_volume = true;
		if (result != VIEW_FOUND && result != VIEW_LACKS_NAME)
			return -ENOENT;
		at = view_ref_of(header, walk->at);
		*out = (struct arrival){ at, view_ref_of(header, view_at(header, walk->at->parent)),
					 walk->at->status.until >= walk->epoch,
					 view_type(walk->at) };
		if (!view_read_is_good(header, sequence))
			return -ESTALE;
		if (result == VIEW_FOUND)
			return 0;
		if (walk->rest == added && walk->links == links)
			return -ESTALE;
		added = walk->rest;
		view_ref found;
		result = view_add_entry(lesson, at, walk->name, &found);
		if (result == -ENOENT)
			view_after_miss(lesson, at);
		TRY(result);
	}
}

static long walk_text(const struct lesson *lesson, view_ref start, const char *text, bool follows,
		      struct arrival *out)
{
	UNZEROED struct view_walk walk;
	size_t size = strlen(text) + 1;
	if (size > VIEW_PATH_MAX)
		return -ENAMETOOLONG;
	walk.view = lesson->view->header;
	walk.epoch = lesson->epoch;
	walk.unusable = VIEW_OPAQUE;
	walk.follows = follows;
	walk.links = 0;
	walk.rest = memcpy(walk.text + VIEW_LINK_ROOM, text, size);
	return walk_and_add(lesson, &walk, start, out);
}

static long find_root(const struct lesson *lesson, view_ref *out)
{
	const struct view_header *header = lesson->view->header;
	uint64_t sequence = view_read_begin(header);
	const struct view_entry *root = view_at(header, header->root);
	*out = view_ref_of(header, root);
	return header->root && root->until >= lesson->epoch && view_read_is_good(header, sequence)
		       ? 0
		       : add_root(lesson, out);
}

static view_ref find_in_reach(const struct lesson *lesson, const struct path *dir)
{
	GUARD(&views_lock);
	const struct shown *shown = shown_at(lesson->view, dir);
	return is_in_reach_locked(lesson, shown) ? shown_ref(shown) : 0;
}

// A directory gets into the view only by its path from the root.
static long find_start(const struct lesson *lesson, view_ref *out)
{
	const struct pathname *name = lesson->question->name;
	OWNED_PATH(dir);
	dir = name->start ? path_get(name->start) : fs_context_cwd(name->fs);
	if (!is_published(path_inode(&dir)))
		return -ENOENT;
	if ((*out = find_in_reach(lesson, &dir)))
		return 0;
	UNZEROED char text[ABI_PATH_MAX];
	TRY(path_to_text(&dir, name->fs, text));
	// If it is not below the root, that text is nobody else's business.
	struct view_question question = *lesson->question;
	struct lesson private = *lesson;
	question.is_private = true;
	private.question = &question;
	view_ref top;
	struct arrival arrival;
	TRY(find_root(&private, &top));
	TRY(walk_text(&private, top, text, false, &arrival));
	return (*out = find_in_reach(lesson, &dir)) ? 0 : -ENOENT;
}

static long learn(const struct lesson *lesson)
{
	const struct view_question *question = lesson->question;
	const char *text = question->name->text;
	view_ref start;
	struct arrival arrival;
	TRY(*text == '/' ? find_root(lesson, &start) : find_start(lesson, &start));
	TRY(walk_text(lesson, start, text, question->follows, &arrival));
	if (question->asks == ASKS_STATUS && !arrival.has_status &&
	    view_add_status(lesson, arrival.ref) == 0)
		view_after_status(lesson, arrival.dir, arrival.ref);
	if (question->asks == ASKS_OPEN || arrival.type == S_IFREG)
		view_after_use(lesson, arrival.dir, arrival.ref);
	return 0;
}

void view_learn(struct name_view *view, const struct view_question *question)
{
	bool expired = view->expires;
	if (question->asks != ASKS_STATUS)
		question->habits->streak = 0;
	bool is_on_volume = false;
	IGNORE(learn(&(struct lesson){ view, question, view_renew(view), -1, &is_on_volume }));
	if (READ_ONCE(view->is_full))
		view_retire(view);
	else if (view->expires != expired)
		view_renew(view);
	if (is_on_volume)
		view_settle(view);
}
