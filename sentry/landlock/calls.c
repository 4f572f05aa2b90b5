// Landlock's syscalls. fs/vfs/landlock.h has the theory.
#include "sentry/landlock/calls.h"
#include "fs/vfs/landlock.h"
#include "sentry/poll/event_file.h"
#include "sentry/syscall/handlers.h"
#include "sentry/task/fds.h"
#include "sentry/uaccess/copy.h"

enum { ABI_VERSION = 6, ASKS_VERSION = 1 };
enum { RULE_PATH_BENEATH = 1, RULE_NET_PORT };

static void ruleset_file_release(struct file *file)
{
	domain_put(file->private);
}

static long refuse_data(struct file *file, struct iobuf *buf)
{
	return -EINVAL;
}

static const struct file_ops ruleset_file_ops = { .read = refuse_data,
						  .write = refuse_data,
						  .reads_singly = true,
						  .writes_singly = true,
						  .release = ruleset_file_release,
						  .saved_as = &ruleset_file_kind };

long sys_landlock_create_ruleset(struct task *t, gaddr attributes_at, size_t size, unsigned flags)
{
	if (flags)
		return flags == ASKS_VERSION && gaddr_is_null(attributes_at) && !size ? ABI_VERSION
										      : -EINVAL;
	struct {
		uint64_t files, ports, scopes;
	} handled;
	if (gaddr_is_null(attributes_at))
		return -EFAULT;
	if (size < sizeof handled.files)
		return -EINVAL;
	TRY(copy_struct_in(t, &handled, sizeof handled, attributes_at, size));
	if (handled.files & ~(uint64_t)ACCESS_ALL ||
	    handled.ports & ~(uint64_t)(ACCESS_BIND_TCP | ACCESS_CONNECT_TCP) ||
	    handled.scopes & ~(uint64_t)(SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL))
		return -EINVAL;
	if (!handled.files && !handled.ports && !handled.scopes)
		return -ENOMSG;
	struct ruleset *ruleset = ruleset_new(t->account, (unsigned)handled.files,
					      (unsigned)handled.ports, (unsigned)handled.scopes);
	if (!ruleset)
		return -ENOMEM;
	// With no rules yet it holds nothing, so a failure may simply free it.
	_Static_assert(offsetof(struct ruleset, domain) == 0, "the file's private is both");
	return event_file_install(t, "anon_inode:[landlock-ruleset]", &ruleset_file_ops, ruleset,
				  O_CLOEXEC);
}

static long ruleset_file_get(struct task *t, int fd, struct file **out)
{
	OWNED(file) file = fd_get(t->fds, fd);
	if (!file || file->ops != &ruleset_file_ops)
		return file ? -EBADFD : -EBADF;
	*out = MOVE(file);
	return 0;
}

long sys_landlock_add_rule(struct task *t, int fd, int type, gaddr rule_at, unsigned flags)
{
	if (flags)
		return -EINVAL;
	OWNED(file) file = NULL;
	TRY(ruleset_file_get(t, fd, &file));
	struct ruleset *ruleset = ruleset_of(file->private);
	bool is_port = type == RULE_NET_PORT;
	if (!is_port && type != RULE_PATH_BENEATH)
		return -EINVAL;
	struct {
		uint64_t access, object; // a port, or a descriptor of 32 bits
	} rule = { 0 };
	TRY(copy_in(t, &rule, rule_at, is_port ? sizeof rule : sizeof rule.access + sizeof(int)));
	if (!rule.access)
		return -ENOMSG;
	if (rule.access & ~(uint64_t)(is_port ? ruleset->handled_ports : ruleset->handled_files))
		return -EINVAL;
	if (is_port)
		return rule.object > UINT16_MAX ? -EINVAL
						: ruleset_add(ruleset, NULL, (uint16_t)rule.object,
							      (unsigned)rule.access);
	OWNED(file) beneath = fd_get_any(t->fds, (int)rule.object, NULL);
	if (!beneath || !beneath->path.mount->root)
		return beneath ? -EBADFD : -EBADF;
	if (!inode_is_dir(beneath->inode) && rule.access & ~(uint64_t)ACCESS_OF_FILES)
		return -EINVAL;
	return ruleset_add(ruleset, beneath->path.dentry, 0, (unsigned)rule.access);
}

long sys_landlock_restrict_self(struct task *t, int fd, unsigned flags)
{
	if (!t->no_new_privs && !cred_capable_in(t->cred, t->cred->user_ns, CAP_SYS_ADMIN))
		return -EPERM;
	if (flags)
		return -EINVAL;
	OWNED(file) file = NULL;
	TRY(ruleset_file_get(t, fd, &file));
	OWNED(domain) domain = NULL;
	TRY(ruleset_enforce(t->account, ruleset_of(file->private), t->cred->domain, &domain));
	struct cred model = cred_model(t->cred);
	model.domain = domain;
	struct cred *cred = cred_copy(t->account, &model);
	if (!cred)
		return -ENOMEM;
	task_set_cred(t, cred);
	return 0;
}

static long code_ruleset_file(struct snapshot *s, void **object, void *context)
{
	TRY(event_file_snapshot(s, object, &ruleset_file_ops, 0));
	struct file *file = *object;
	struct domain *domain = file->private;
	TRY(snapshot_domain(s, &domain));
	file->private = domain;
	return SNAP_CHECK(s, domain && !domain->outer);
}

const struct snapshot_kind ruleset_file_kind = { "landlock ruleset", &file_kind,
						 code_ruleset_file };
