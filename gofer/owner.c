#include "gofer/owner.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/cred.h"
#include "gofer/xattr.h"

enum { RECORD_SIZE = 32 };

// Only a guest that runs as root can chown, so other sandboxes skip reading the recorded owners.
static bool records_owners(void)
{
	return server.guest_uid == 0;
}

static void read_record(hostfd at, const char *name, struct owner *owner)
{
	char record[RECORD_SIZE];
	xattr_read_text(at, name, OWNER_XATTR, record, sizeof record);
	if (strncmp(record, "1 ", 2) != 0)
		return;
	char *end;
	unsigned long uid = strtoul(record + 2, &end, 10), gid = strtoul(end, &end, 10);
	if (!*end && uid < ID_NONE && gid < ID_NONE)
		*owner = (struct owner){ (uint32_t)uid, (uint32_t)gid };
}

// The launcher's supplementary groups are not mapped in our user namespace. So we ask the host
// whether we have the access that only the file's group is given.
static bool group_grants_more(const struct statx *status, hostfd at, const char *name)
{
	int extra = (status->stx_mode >> 3) & ~status->stx_mode & (R_OK | W_OK | X_OK);
	if (!extra)
		return false;
	long result = HOST(syscall(SYS_faccessat2, at.raw, name, extra,
				   AT_EACCESS | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
	return result == 0 || result == -EROFS;
}

struct owner owner_of(const struct statx *status, hostfd at, const char *name)
{
	if (!server.rootless)
		return (struct owner){ status->stx_uid, status->stx_gid };
	struct owner owner = { 0, 0 };
	if (status->stx_uid == LAUNCHER_ID) {
		owner = (struct owner){ server.guest_uid, server.guest_gid };
		if (records_owners())
			read_record(at, name, &owner);
	} else if (status->stx_gid == LAUNCHER_ID || group_grants_more(status, at, name)) {
		owner.gid = server.guest_gid;
	}
	return owner;
}

static long write_record(const struct target *target, struct owner owner)
{
	if (target->status.stx_uid != LAUNCHER_ID || !records_owners())
		return -EPERM;
	// Linux keeps no user attributes on other files, whose owner matters little.
	if (!S_ISREG(target->status.stx_mode) && !S_ISDIR(target->status.stx_mode))
		return 0;
	if (owner.uid == server.guest_uid && owner.gid == server.guest_gid)
		return HOST(removexattr(link_to(target->fd).path, OWNER_XATTR));
	char record[RECORD_SIZE];
	int len = snprintf(record, sizeof record, "1 %u %u", owner.uid, owner.gid);
	return HOST(setxattr(link_to(target->fd).path, OWNER_XATTR, record, (size_t)len, 0));
}

long owner_set(const struct target *target, struct owner owner)
{
	if (!server.rootless)
		return HOST(fchownat(target->fd.raw, "", owner.uid, owner.gid, AT_EMPTY_PATH));
	struct owner old = owner_of(&target->status, target->fd, "");
	owner.uid = owner.uid == ID_NONE ? old.uid : owner.uid;
	owner.gid = owner.gid == ID_NONE ? old.gid : owner.gid;
	return owner.uid == old.uid && owner.gid == old.gid ? 0 : write_record(target, owner);
}
