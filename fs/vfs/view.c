// The life of a name view: finding one, revoking from it, its epochs, and retiring it.
#include <sys/mman.h>

#include "fs/vfs/view_internal.h"

#define EPOCH_ENDED VIEW_FOR_EVER
#define EPOCH_COMING (VIEW_FOR_EVER - 1)
#define SWEEP_INTERVAL (SECOND / 2)

struct mutex views_lock = MUTEX_INIT(RANK_VIEWS);
struct list views;
static uint64_t cwd_generation;
_Atomic long volume_mappings;
static uint64_t doubts;
static atomic_bool trusts_volumes; // some view does, or is about to

static bool groups_match(const struct groups *a, const struct groups *b)
{
	size_t count = a ? a->count : 0;
	return count == (b ? b->count : 0) &&
	       (a == b || !count || memcmp(a->ids, b->ids, count * sizeof a->ids[0]) == 0);
}

static bool creds_match(const struct cred *a, const struct cred *b)
{
	return a->user_ns == b->user_ns && a->uid == b->uid && a->euid == b->euid &&
	       a->suid == b->suid && a->fsuid == b->fsuid && a->gid == b->gid &&
	       a->egid == b->egid && a->sgid == b->sgid && a->fsgid == b->fsgid &&
	       a->effective == b->effective && a->permitted == b->permitted &&
	       a->securebits == b->securebits && groups_match(a->groups, b->groups);
}

static bool has_root(const struct name_view *view, const struct path *root)
{
	return view->root == root->dentry && view->root_mount_id == root->mount->id;
}

static bool suits_locked(const struct name_view *view, const struct outlook *outlook)
{
	return view->account == outlook->account && view->pid_ns == outlook->pid_ns &&
	       has_root(view, &outlook->fs->root) && creds_match(view->cred, outlook->cred);
}

bool view_suits(const struct name_view *view, const struct outlook *outlook)
{
	DCACHE_READ();
	return suits_locked(view, outlook);
}

bool view_is_retired(const struct name_view *view)
{
	return !READ_ONCE(view->file);
}

struct host_file *view_file(struct name_view *view)
{
	GUARD(&views_lock);
	return view->file ? host_file_get(view->file) : NULL;
}

// TSan's. Readers of a view race with its writer on purpose, and then check its sequence count.
__attribute__((weak)) void AnnotateBenignRaceSized(const char *file, int line,
						   const volatile void *start, size_t len,
						   const char *what);

// For when views_lock is held already.
static void remove_locked(struct shown *shown)
{
	if (!shown)
		return;
	struct view_header *header = shown->view->header;
	header->sequence++;
	shown_remove(shown);
	header->sequence++;
}

static void retire_locked(struct name_view *view)
{
	remove_locked(view->top);
	list_remove(&views, &view->node);
	OWNED(host_file) file = MOVE(view->file);
}

void view_retire(struct name_view *view)
{
	GUARD(&views_lock);
	retire_locked(view);
}

struct name_view *name_view_get(struct name_view *view)
{
	ref_get(&view->ref);
	return view;
}

void name_view_put(struct name_view *view)
{
	if (!ref_put(&view->ref))
		return;
	view_retire(view);
	view_free_pins(view);
	host_epoch_unwatch(&view->epoch_watch);
	munmap(view->header, VIEW_MAPPED_SIZE);
	for (size_t i = 0; i < view->host_count; i++)
		filesystem_put(view->hosts[i]);
	account_refund(view->account, view->charged);
	dentry_putp(&view->root);
	cred_put(view->cred);
	mem_free(view);
}

static void epoch_ended(struct epoch_watch *watch)
{
	container_of(watch, struct name_view, epoch_watch)->header->epoch = EPOCH_ENDED;
}

// It has no root yet. Once it is sealed, only our own mapping can write to it.
static long view_new(const struct outlook *outlook, struct name_view **out)
{
	OWNED_FD fd = HOSTFD_NONE;
	TRY(host_memfd("view", VIEW_MARGIN, &fd));
	SCRATCH struct name_view *fresh = NEW(outlook->account, struct name_view);
	if (!fresh)
		return -ENOMEM;
	long address = TRY(
		HOST(mmap(NULL, VIEW_MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd.raw, 0)));
	if (AnnotateBenignRaceSized)
		AnnotateBenignRaceSized(__FILE__, __LINE__, (void *)address, VIEW_MAPPED_SIZE,
					"view");
	*fresh = (struct name_view){ .header = (struct view_header *)address,
				     .account = outlook->account,
				     .cred = cred_get(outlook->cred),
				     .pid_ns = outlook->pid_ns,
				     .used = ALIGN_UP(sizeof(struct view_header), 64),
				     .epoch_watch.ended = epoch_ended };
	ref_init(&fresh->ref);
	OWNED(name_view) view = MOVE(fresh);
	TRY(HOST(fcntl(fd.raw, F_ADD_SEALS, VIEW_SEALS)));
	view->file = host_file_new(view->account, hostfd_move(&fd));
	if (!view->file)
		return -ENOMEM;
	// So that no reference or sequence from an earlier view can pass for one of this.
	uint32_t random[3];
	host_random(random, sizeof random);
	view->last_id = random[0];
	view->header->seed = random[1];
	view->header->sequence = (uint64_t)random[2] << 1;
	view->header->epoch = EPOCH_ENDED;
	view->header->unusable = VIEW_OPAQUE | VIEW_ON_VOLUME;
	struct cred real = cred_model_for_access(view->cred);
	view->header->real_ids_differ = !creds_match(&real, view->cred);
	*out = MOVE(view);
	return 0;
}

// Takes `fresh`, which may be NULL, if there is none.
static struct name_view *find_or_enter(const struct outlook *outlook, struct name_view *fresh)
{
	DCACHE_READ();
	GUARD(&views_lock);
	LIST_FOR_EACH(view, &views, struct name_view, node)
		if (suits_locked(view, outlook) && ref_tryget(&view->ref))
			return view;
	if (!fresh)
		return NULL;
	fresh->root = dentry_get(outlook->fs->root.dentry);
	fresh->root_mount_id = outlook->fs->root.mount->id;
	fresh->header->cwd_generation = ++cwd_generation;
	list_append(&views, &fresh->node);
	return name_view_get(fresh);
}

// The one after `shown` and all below it, in a walk of the tree.
static struct shown *next_beside(struct shown *shown)
{
	while (shown && !shown->sibling_node.next)
		shown = shown->parent;
	return shown ? ITEM_OF(shown->sibling_node.next, struct shown, sibling_node) : NULL;
}

// What is in use has been renewed since.
void view_sweep(struct name_view *view)
{
	int64_t now = view_renew(view), limit = now - SWEEP_INTERVAL;
	if (!view->expires || READ_ONCE(view->swept_at) > limit)
		return;
	WRITING(view);
	view->swept_at = now;
	for (struct shown *shown = view->top, *next; shown; shown = next) {
		struct view_entry *entry = shown->entry;
		if (entry->until < limit) {
			next = next_beside(shown);
			shown_remove(shown);
			continue;
		}
		if (entry->status.until < limit)
			part_clear(view, &entry->status);
		if (entry->data.until < limit)
			part_clear(view, &entry->data);
		next = LIST_FIRST_ITEM(&shown->children, struct shown, sibling_node)
			       ?: next_beside(shown);
	}
}

long view_for(const struct outlook *outlook, struct name_view **out)
{
	struct name_view *view = find_or_enter(outlook, NULL);
	if (!view) {
		OWNED(name_view) fresh = NULL;
		TRY(view_new(outlook, &fresh));
		view = find_or_enter(outlook, fresh);
	}
	view_sweep(view);
	*out = view;
	return 0;
}

static void doubt_locked(void)
{
	doubts++;
	LIST_FOR_EACH(view, &views, struct name_view, node)
		view->header->unusable |= VIEW_ON_VOLUME;
	trusts_volumes = false;
}

void views_doubt_volumes(void)
{
	if (!trusts_volumes)
		return;
	GUARD(&views_lock);
	doubt_locked();
}

static uint64_t begin_settling(void)
{
	GUARD(&views_lock);
	trusts_volumes = true;
	return doubts;
}

void view_settle(struct name_view *view)
{
	if (!READ_ONCE(view->has_volumes) || !(view->header->unusable & VIEW_ON_VOLUME))
		return;
	uint64_t seen = begin_settling();
	for (size_t i = 0; i < view->host_count; i++)
		if (view->hosts[i]->is_volume)
			view->hosts[i]->ops->read_reports(view->hosts[i]);
	GUARD(&views_lock);
	if (doubts == seen)
		view->header->unusable = VIEW_OPAQUE;
}

bool view_add_host_locked(struct name_view *view, struct filesystem *fs)
{
	for (size_t i = 0; i < view->host_count; i++)
		if (view->hosts[i] == fs)
			return true;
	if (view->host_count == VIEW_HOSTS_MAX)
		return false;
	view->hosts[view->host_count] = filesystem_get(fs);
	view->host_count++;
	view->has_volumes |= fs->is_volume;
	if (fs->is_volume) // its reports have not been read
		doubt_locked();
	return true;
}

int64_t view_renew(struct name_view *view)
{
	int64_t epoch = host_epoch();
	if (!view->expires || view->header->epoch == epoch)
		return epoch;
	for (size_t i = 0; i < view->host_count; i++)
		view->hosts[i]->ops->read_reports(view->hosts[i]);
	GUARD(&views_lock);
	if (view->header->epoch == epoch || host_epoch_was_ended(epoch))
		return epoch;
	// In two steps, so that it is never shown after its end.
	int64_t coming = EPOCH_COMING;
	view->header->epoch = coming;
	host_epoch_watch(&view->epoch_watch, epoch);
	atomic_compare_exchange_strong(&view->header->epoch, &coming, epoch);
	return epoch;
}

// Our own reading sets it too, so what is being read stays good.
static void revoke_atime_locked(struct shown *shown)
{
	shown->view->header->sequence++;
	part_clear(shown->view, &shown->entry->status);
	shown->view->header->sequence++;
}

static void revoke_status_locked(struct shown *shown)
{
	enum { BACKOFF_MAX = 8 };
	struct view_entry *entry = shown->entry;
	shown->revocations++;
	bool has_data = entry->data.at && view_type(entry) != S_IFLNK;
	if (!entry->status.at && !has_data && !shown->pin)
		return;
	shown->view->header->sequence++;
	shown_close(shown, false);
	part_clear(shown->view, &entry->status);
	if (has_data) {
		part_clear(shown->view, &entry->data);
		shown->backoff += shown->backoff < BACKOFF_MAX;
	}
	shown->view->header->sequence++;
}

// With those that have its hash, since a host may know them as one name.
static void revoke_name_locked(const struct shown *dir, struct view_name name)
{
	const struct view_header *header = dir->view->header;
	uint32_t hash = view_hash(header, name);
	for (uint32_t at = dir->entry->buckets ? *view_bucket(header, dir->entry, hash) : 0; at;) {
		const struct view_entry *entry = view_at(header, at);
		at = entry->next;
		if (view_hash(header, view_name_of(header, entry)) == hash)
			remove_locked(shown_of(dir->view, view_ref_of(header, entry)));
	}
}

void view_revoke(struct inode *inode, enum revocation what, const char *name)
{
	// A publisher links its entry and then looks at the inode. We have done the reverse.
	atomic_thread_fence(memory_order_seq_cst);
	// Both ends, since our caller may free the inode while its last link is half removed.
	if (!READ_ONCE(inode->shown.first) && !READ_ONCE(inode->shown.last))
		return;
	GUARD(&views_lock);
	// Removing an entry may take others on this list along, but never a name's own directory.
	while (what == REVOKE_ALL && inode->shown.first)
		remove_locked(LIST_FIRST_ITEM(&inode->shown, struct view_link, node)->shown);
	for (struct list_node *node = inode->shown.first; node; node = node->next) {
		struct shown *shown = ITEM_OF(node, struct view_link, node)->shown;
		if (what == REVOKE_ATIME)
			revoke_atime_locked(shown);
		else if (what == REVOKE_STATUS)
			revoke_status_locked(shown);
		else
			revoke_name_locked(shown, (struct view_name){ name, strlen(name) });
	}
}

void views_follow_mounts_locked(const struct mount_ns *ns)
{
	GUARD(&views_lock);
	LIST_FOR_EACH(view, &views, struct name_view, node)
		if (!ns || tree_find(&ns->mounts, (uint64_t)view->root_mount_id))
			remove_locked(view->top);
}

void views_leave_root_locked(const struct path *root)
{
	GUARD(&views_lock);
	LIST_FOR_EACH(view, &views, struct name_view, node)
		if (has_root(view, root))
			retire_locked(view);
}

void views_forget_cwds_locked(void)
{
	GUARD(&views_lock);
	LIST_FOR_EACH(view, &views, struct name_view, node)
		view->header->cwd_generation = ++cwd_generation;
}

view_ref view_ref_of_path(struct name_view *view, const struct path *path)
{
	if (!READ_ONCE(path_inode(path)->shown.first))
		return 0;
	GUARD(&views_lock);
	const struct shown *shown = shown_at(view, path);
	return shown ? shown_ref(shown) : 0;
}

void view_find_cwd(struct name_view *view, struct fs_context *fs, struct view_cwd *cwd)
{
	if (cwd->serial == fs->cwd_serial && cwd->generation == view->header->cwd_generation &&
	    view_entry_of(view->header, cwd->ref))
		return;
	DCACHE_READ();
	*cwd = (struct view_cwd){ view_ref_of_path(view, &fs->cwd), view->header->cwd_generation,
				  fs->cwd_serial };
}
