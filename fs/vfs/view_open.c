// Files and directories that a stub may open by itself.
//
// Theory of operation
//
// A stub opens an entry that is VIEW_OPENABLE without a word to the Sentry, which adopts the
// descriptor only if it comes to need the file. By then the name may be gone. So such an entry has
// a pin, which holds the path, and for a file of the host's an open file too.
//
// When the entry stops being openable its pin comes loose, but some stub may still have a
// descriptor for it. Loose pins are freed only after every such descriptor has been adopted. That
// is urgent if the name has gone, since a pin keeps the file's space. Otherwise it waits for a
// batch.
//
// The pins of a view, and the contents that go with them, are limited, and the oldest give way.
#include <unistd.h>

#include "fs/vfs/notify.h"
#include "fs/vfs/view_internal.h"

enum {
	CONTENTS_MAX = 64 << 10,
	HEAD_SIZE = 1024, // of a longer file, which is all that a loader reads of a library
	HOST_PINS_MAX = 128,
	PINS_MAX = 4096,
	LIMIT_PER_PIN = 64 << 10,
	LOOSE_BATCH = 128,
};
#define HOST_PIN_LIFE (SECOND / 2)

struct pin {
	struct name_view *view; // weak
	struct shown *shown;	// NULL once the entry has gone
	view_ref ref;
	struct path path;
	struct file *file;
	struct list_node node;
	uint64_t loose_serial; // 0 while it is on a list of the view's
	int64_t epoch;
	uint32_t bytes;
};

// Changed under views_lock.
atomic_bool views_hold_host_files;
static struct list loose; // oldest first
static _Atomic uint64_t loosened, freed, due;

static struct pins *pins_of(const struct pin *pin)
{
	return pin->file ? &pin->view->host_pins : &pin->view->plain_pins;
}

static void pin_take_off(struct pin *pin)
{
	if (pin->loose_serial) {
		list_remove(&loose, &pin->node);
	} else if (pin->node.linked) {
		list_remove(&pins_of(pin)->list, &pin->node);
		pins_of(pin)->count--;
		pins_of(pin)->bytes -= pin->bytes;
	}
	pin->loose_serial = 0;
}

void shown_close(struct shown *shown, bool has_gone)
{
	struct pin *pin = shown->pin;
	if (!pin)
		return;
	shown->entry->flags &= (uint8_t) ~(VIEW_OPENABLE | VIEW_WHOLE);
	if (view_type(shown->entry) == S_IFREG)
		part_clear(shown->view, &shown->entry->data);
	if (!pin->loose_serial) {
		pin_take_off(pin);
		pin->loose_serial = ++loosened;
		list_append(&loose, &pin->node);
	}
	if (has_gone || loosened - freed >= LOOSE_BATCH)
		due = (uint64_t)loosened;
	if (has_gone)
		MOVE(shown->pin)->shown = NULL;
}

static void pin_put(struct pin *pin)
{
	file_putp(&pin->file);
	path_put(&pin->path);
	mem_free(pin);
}
DEFINE_OWNED(pin)

// The first loose pin up to `serial`, of one view unless that is NULL.
static struct pin *take_loose(const struct name_view *view, uint64_t serial)
{
	GUARD(&views_lock);
	LIST_FOR_EACH(pin, &loose, struct pin, node) {
		if (pin->loose_serial > serial)
			break;
		if (view && pin->view != view)
			continue;
		pin_take_off(pin);
		if (pin->shown)
			pin->shown->pin = NULL;
		return pin;
	}
	return NULL;
}

void view_free_pins(const struct name_view *view)
{
	for (struct pin *pin; (pin = take_loose(view, UINT64_MAX));)
		pin_put(pin);
}

bool views_have_pins_to_free(void)
{
	return due > freed;
}

void views_free_pins(void (*adopt_all)(void))
{
	uint64_t serial = loosened;
	adopt_all();
	for (struct pin *pin; (pin = take_loose(NULL, serial));)
		pin_put(pin);
	GUARD(&views_lock);
	freed = MAX((uint64_t)freed, serial);
}

static struct pin *oldest(const struct pins *pins)
{
	return LIST_FIRST_ITEM(&pins->list, struct pin, node);
}

void views_loosen_pins(bool all)
{
	int64_t limit = all ? NEVER : clock_now() - HOST_PIN_LIFE;
	GUARD(&views_lock);
	views_hold_host_files = false;
	LIST_FOR_EACH(view, &views, struct name_view, node) {
		view->header->sequence++;
		while (oldest(&view->host_pins) && oldest(&view->host_pins)->epoch < limit)
			shown_close(oldest(&view->host_pins)->shown, false);
		while (all && oldest(&view->plain_pins))
			shown_close(oldest(&view->plain_pins)->shown, false);
		view->header->sequence++;
		if (view->host_pins.count)
			views_hold_host_files = true;
	}
	due = (uint64_t)loosened;
}

static void make_room(struct name_view *view, struct pins *pins, size_t bytes)
{
	size_t most =
		pins == &view->host_pins
			? MIN(mappings_allowance() / 8, (size_t)HOST_PINS_MAX)
			: MIN(READ_ONCE(view->account->limit) / LIMIT_PER_PIN, (size_t)PINS_MAX);
	while (pins->count && (pins->count >= most || pins->bytes + bytes > view_limit(view) / 4))
		shown_close(oldest(pins)->shown, false);
}

// Takes `fresh` unless the entry has a pin already.
static void shown_pin(const struct lesson *lesson, struct shown *shown, struct pin **fresh,
		      size_t bytes)
{
	struct pin *pin = shown->pin = shown->pin ?: MOVE(*fresh);
	pin_take_off(pin);
	make_room(shown->view, pins_of(pin), bytes);
	pin->shown = shown;
	pin->epoch = lesson->epoch;
	pin->bytes = (uint32_t)bytes;
	list_append(&pins_of(pin)->list, &pin->node);
	pins_of(pin)->count++;
	pins_of(pin)->bytes += bytes;
}

static struct pin *pin_new(struct name_view *view, const struct inquiry *inquiry)
{
	struct pin *pin = NEW(view->account, struct pin);
	if (!pin)
		return NULL;
	*pin = (struct pin){ view, .ref = inquiry->ref, .path = path_get(&inquiry->path) };
	return pin;
}

static bool may_be_openable(const struct inquiry *inquiry)
{
	struct inode *inode = path_inode(&inquiry->path);
	// A watch on the parent of a bind mount's root would revoke nothing.
	if (!inquiry->dir && inquiry->path.dentry->parent)
		return false;
	// An open breaks leases, and a close gives up the process's record locks.
	return inode_is_dir(inode) || (inode_type(inode) == S_IFREG && inode->writers <= 0 &&
				       inode_real(inode)->writers <= 0 && !inode->locks &&
				       !(inode->fs->is_volume && volume_mappings));
}

bool read_ahead_sets_host_atime(const struct file *file)
{
	struct inode *layer = file->layer;
	return inode_type(layer) == S_IFREG && layer->ops->reports_on && !layer->fs->read_only &&
	       (layer->fs->host_sets_atime || layer->attr.dev != layer->fs->dev) &&
	       path_read_sets_atime(&file->path, layer);
}

// Whether nobody could tell that the file was opened, read and closed.
static bool goes_unnoticed(const struct inquiry *inquiry, const struct file *file)
{
	struct inode *inode = path_inode(&inquiry->path);
	if ((inode_keeps_atime(file->layer) && path_read_sets_atime(&inquiry->path, file->layer)) ||
	    read_ahead_sets_host_atime(file))
		return false;
	if (!watch_count)
		return true;
	return !inode_is_watched(inode) &&
	       !(inquiry->dir &&
		 inode_is_watched_for(inquiry->dir->inode, IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE));
}

struct contents {
	char *bytes;
	size_t size;
	bool is_whole;
};

static long read_contents(struct file *file, struct contents *out)
{
	struct attr attr;
	TRY(inode_getattr(file->inode, true, &attr));
	size_t asked = attr.size <= CONTENTS_MAX ? (size_t)attr.size + 1 : HEAD_SIZE;
	out->bytes = mem_alloc_raw(file->account, asked);
	if (!out->bytes)
		return -ENOMEM;
	struct iobuf buf = iobuf_of(out->bytes, asked);
	out->size = (size_t)TRY(file_pread(file, &buf, 0));
	out->is_whole = attr.size <= CONTENTS_MAX;
	// A file of the host's /proc, say, has more or less than its size says.
	return out->size == (out->is_whole ? (size_t)attr.size : asked) ? 0 : -ESTALE;
}

static void contents_free(struct contents *contents)
{
	mem_free(contents->bytes);
}

long view_add_opening(const struct lesson *lesson, view_ref ref)
{
	struct name_view *view = lesson->view;
	INQUIRY(inquiry);
	TRY(inquiry_begin(lesson, ref, true, &inquiry));
	struct inode *inode = path_inode(&inquiry.path);
	bool is_regular = inode_type(inode) == S_IFREG;
	if (!inquiry.may_read || !may_be_openable(&inquiry))
		return -EACCES;
	OWNED(file) file = NULL;
	TRY(file_open_unseen(view->account, view->cred, &inquiry.path, &file));
	if (!goes_unnoticed(&inquiry, file))
		return -EBUSY;
	CLEANUP(contents_free) struct contents contents = { NULL };
	TRY(is_regular ? read_contents(file, &contents) : view_add_listing(lesson, ref));
	TRY(view_add_status(lesson, ref));
	OWNED(pin) pin = pin_new(view, &inquiry);
	if (!pin)
		return -ENOMEM;
	// The host tells nobody of a store to a mapping, so its contents hold for one epoch.
	OWNED(inode) host = is_regular ? view_host_inode(inode) : NULL;
	if (host)
		pin->file = MOVE(file);

	WRITING(view);
	struct shown *shown = shown_of(view, ref);
	if (!shown || shown->revocations != inquiry.revocations)
		return -ESTALE;
	shown_pin(lesson, shown, &pin, contents.size);
	shown->was_listed = !is_regular;
	if (host)
		view->expires = views_hold_host_files = true;
	if (is_regular)
		part_set(view, &shown->entry->data, contents.bytes, contents.size,
			 host ? lesson->epoch : VIEW_FOR_EVER);
	shown->entry->flags &= (uint8_t)~VIEW_WHOLE; // the host may have made it longer
	shown->entry->flags |= VIEW_OPENABLE | (contents.is_whole ? VIEW_WHOLE : 0);
	return 0;
}

static struct path pinned_path(const struct name_view *view, view_ref ref)
{
	GUARD(&views_lock);
	const struct shown *shown = shown_of(view, ref);
	if (shown && shown->pin)
		return path_get(&shown->pin->path);
	LIST_FOR_EACH(pin, &loose, struct pin, node)
		if (pin->view == view && pin->ref == ref)
			return path_get(&pin->path);
	return (struct path){ NULL };
}

long view_adopt(const struct name_view *view, view_ref ref, int flags, struct file **out)
{
	OWNED_PATH(path);
	path = pinned_path(view, ref);
	if (!path.mount ||
	    flags & ~(O_NONBLOCK | O_NOFOLLOW | O_DIRECTORY | O_CLOEXEC | ABI_O_LARGEFILE) ||
	    (flags & O_DIRECTORY && !inode_is_dir(path_inode(&path))))
		return -EBADF;
	return file_open_late(view->account, view->cred, &path, flags | ABI_O_LARGEFILE, out);
}
