// Option tables, and the options of SOL_SOCKET.
#include "net/core/options.h"

#include <limits.h>
#include <sys/time.h>

#include "net/core/filter.h"
#include "net/core/interface.h"

enum { SEND_BUFFER_MIN = 4608, FORCED_BUFFER_MAX = 256 << 20 };
enum { PRIORITY_UNPRIVILEGED_MAX = 6 };

static const struct option_row *find_row(struct option_table table, int level, int name)
{
	for (size_t i = 0; i < table.count; i++)
		if (table.rows[i].level == level && table.rows[i].name == name)
			return &table.rows[i];
	return NULL;
}

long option_store(struct option_table table, void *options, int level, int name, int value)
{
	const struct option_row *row = find_row(table, level, name);
	if (!row)
		return -ENOPROTOOPT;
	if (!row->min && !row->max)
		value = value != 0;
	else if (value < row->min || value > row->max)
		return -EINVAL;
	memcpy((char *)options + row->field.offset, &(uint32_t){ htole32((uint32_t)value) },
	       row->field.size);
	return 0;
}

long option_load(struct option_table table, const void *options, int level, int name, int *out)
{
	const struct option_row *row = find_row(table, level, name);
	if (!row)
		return -ENOPROTOOPT;
	uint32_t value = 0;
	memcpy(&value, (const char *)options + row->field.offset, row->field.size);
	*out = (int)le32toh(value);
	return 0;
}

long option_put(struct writer *out, const void *value, size_t len)
{
	return put_bytes(out, value, MIN(len, out->capacity - out->len));
}

long option_put_int(struct writer *out, int value)
{
	return option_put(out, &value, sizeof value);
}

#define AT(field) OPTION_FIELD(struct socket_options, field)
static const struct option_row rows[] = {
	{ SOL_SOCKET, SO_REUSEADDR, AT(reuse_address) },
	{ SOL_SOCKET, SO_REUSEPORT, AT(reuse_port) },
	{ SOL_SOCKET, SO_KEEPALIVE, AT(keep_alive) },
	{ SOL_SOCKET, SO_BROADCAST, AT(broadcast) },
	{ SOL_SOCKET, SO_OOBINLINE, AT(oob_inline) },
	{ SOL_SOCKET, SO_PASSCRED, AT(pass_credentials) },
	{ SOL_SOCKET, SO_PASSSEC, AT(pass_security) },
	{ SOL_SOCKET, SO_DEBUG, AT(debug) },
	{ SOL_SOCKET, SO_DONTROUTE, AT(dont_route) },
	{ SOL_SOCKET, SO_NO_CHECK, AT(no_checksum) },
	{ SOL_SOCKET, SO_RXQ_OVFL, AT(tells_drops) },
	{ SOL_SOCKET, ABI_SO_PASSPIDFD, AT(pass_pidfd) },
	{ SOL_SOCKET, ABI_SO_PASSRIGHTS, AT(pass_rights) },
	{ SOL_SOCKET, SO_LOCK_FILTER, AT(locks_filter) },
	{ SOL_SOCKET, SO_RCVMARK, AT(tells_mark) },
	{ SOL_SOCKET, SO_ZEROCOPY, AT(zero_copy), 0, 1 },
	{ SOL_SOCKET, SO_PEEK_OFF, AT(peek_offset), INT_MIN, INT_MAX },
	{ SOL_SOCKET, SO_INCOMING_CPU, AT(incoming_cpu), INT_MIN, INT_MAX },
	{ SOL_SOCKET, SO_PRIORITY, AT(priority), INT_MIN, INT_MAX },
	{ SOL_SOCKET, SO_MARK, AT(mark), INT_MIN, INT_MAX },
	{ SOL_SOCKET, SO_RCVLOWAT, AT(receive_low_water), 1, INT_MAX },
	{ SOL_SOCKET, SO_SNDBUF, AT(send_buffer), 1, INT_MAX },
	{ SOL_SOCKET, SO_RCVBUF, AT(receive_buffer), 1, INT_MAX },
	{ SOL_SOCKET, SO_BINDTOIFINDEX, AT(device), 0, INT_MAX },
};
const struct option_table socket_option_table = { rows, ARRAY_SIZE(rows) };

static long take_timeout(struct cursor value, int64_t *out)
{
	struct timeval time;
	TRY(cur_bytes(&value, &time, sizeof time));
	if (time.tv_usec < 0 || time.tv_usec >= SECOND / MICROSECOND)
		return -EDOM;
	if (time.tv_sec < 0) {
		*out = 0;
		return 0;
	}
	int64_t ns = timespec_to_ns((struct timespec){ time.tv_sec, time.tv_usec * MICROSECOND });
	*out = ns ? ns : NEVER;
	return 0;
}

static long put_timeout(struct writer *out, int64_t ns)
{
	struct timeval time = { 0 };
	if (ns != NEVER)
		time = (struct timeval){ ns / SECOND, ns % SECOND / MICROSECOND };
	return option_put(out, &time, sizeof time);
}

static long take_linger(struct cursor value, struct linger *out)
{
	struct linger linger;
	TRY(cur_bytes(&value, &linger, sizeof linger));
	out->l_onoff = linger.l_onoff != 0;
	if (linger.l_onoff)
		out->l_linger = linger.l_linger < 0 ? INT_MAX : linger.l_linger;
	return 0;
}

// Linux doubles what it is asked for, to leave room for its bookkeeping.
static int buffer_size(int asked, bool forced, int least)
{
	unsigned size = forced ? MIN((unsigned)MAX(asked, 0), (unsigned)FORCED_BUFFER_MAX)
			       : MIN((unsigned)asked, (unsigned)SOCKET_BUFFER_MAX);
	return MAX((int)size * 2, least);
}

static long check_permission(const struct socket *socket, const struct cred *cred, int name,
			     int value)
{
	struct user_ns *owner = socket->ns->owner;
	bool may_mark = cred_capable_in(cred, owner, CAP_NET_RAW) ||
			cred_capable_in(cred, owner, CAP_NET_ADMIN);
	bool is_tcp_or_udp = (socket->family == AF_INET || socket->family == AF_INET6) &&
			     socket->type != SOCK_RAW &&
			     (socket->protocol == IPPROTO_TCP || socket->protocol == IPPROTO_UDP);
	switch (name) {
	case ABI_SO_PASSPIDFD:
	case ABI_SO_PASSRIGHTS:
		return socket->family == AF_UNIX ? 0 : -EOPNOTSUPP;
	case SO_ZEROCOPY:
		return is_tcp_or_udp ? 0 : -EOPNOTSUPP;
	case SO_PEEK_OFF:
		return is_tcp_or_udp || socket->family == AF_UNIX ? 0 : -EOPNOTSUPP;
	case SO_LOCK_FILTER:
		return socket->options.locks_filter && !value ? -EPERM : 0;
	case SO_DETACH_FILTER:
		return socket->options.locks_filter ? -EPERM : socket->filter ? 0 : -ENOENT;
	case SO_DEBUG:
		return value && !cred_capable(cred, CAP_NET_ADMIN) ? -EACCES : 0;
	case SO_SNDBUFFORCE:
	case SO_RCVBUFFORCE:
		return cred_capable(cred, CAP_NET_ADMIN) ? 0 : -EPERM;
	case SO_PRIORITY:
		return (unsigned)value <= PRIORITY_UNPRIVILEGED_MAX || may_mark ? 0 : -EPERM;
	case SO_MARK:
		return may_mark ? 0 : -EPERM;
	case SO_BINDTOIFINDEX:
		return !socket->options.device || may_mark ? 0 : -EPERM;
	case SO_REUSEPORT:
		return value && socket->family != AF_INET && socket->family != AF_INET6
			       ? -EOPNOTSUPP
			       : 0;
	default:
		return 0;
	}
}

static long take_device_name(struct socket *socket, struct cursor value, int *index)
{
	char name[IFNAMSIZ] = "";
	TRY(cur_bytes(&value, name, MIN(value.left, sizeof name - 1)));
	GUARD(&net_mutex);
	const struct interface *interface = interface_by_name(socket->ns, name);
	*index = interface ? interface->index : 0;
	return interface || !*name ? 0 : -ENODEV;
}

static long put_device_name(struct socket *socket, struct writer *out)
{
	GUARD(&net_mutex);
	const struct interface *interface =
		interface_by_index(socket->ns, READ_ONCE(socket->options.device));
	if (interface && out->capacity < IFNAMSIZ)
		return -EINVAL;
	return interface ? option_put(out, interface->name, strlen(interface->name) + 1) : 0;
}

static long set_common(struct socket *socket, const struct cred *cred, int name,
		       struct cursor value)
{
	struct socket_options *options = &socket->options;
	int number;
	TRY(name == SO_BINDTODEVICE ? take_device_name(socket, value, &number)
				    : option_take_int(value, &number));
	name = name == SO_BINDTODEVICE ? SO_BINDTOIFINDEX : name;
	GUARD(socket->lock);
	TRY(check_permission(socket, cred, name, number));
	switch (name) {
	case SO_SNDBUF:
	case SO_SNDBUFFORCE:
		options->send_buffer = buffer_size(number, name != SO_SNDBUF, SEND_BUFFER_MIN);
		options->send_buffer_is_set = true;
		return 0;
	case SO_RCVBUF:
	case SO_RCVBUFFORCE:
		options->receive_buffer =
			buffer_size(number, name != SO_RCVBUF, RECEIVE_BUFFER_MIN);
		options->receive_buffer_is_set = true;
		return 0;
	case SO_RCVLOWAT:
		options->receive_low_water = number < 0 ? INT_MAX : MAX(number, 1);
		return 0;
	case SO_TIMESTAMP:
	case SO_TIMESTAMPNS:
	case SO_TIMESTAMP_NEW:
	case SO_TIMESTAMPNS_NEW:
		options->timestamp = number ? name : 0;
		return 0;
	case SO_DETACH_FILTER:
		socket_set_filter(socket, NULL);
		return 0;
	case SO_BSDCOMPAT: // which Linux too ignores
		return 0;
	case SO_LINGER:
		return take_linger(value, &options->linger);
	case SO_SNDTIMEO:
	case SO_SNDTIMEO_NEW:
		return take_timeout(value, &options->send_timeout);
	case SO_RCVTIMEO:
	case SO_RCVTIMEO_NEW:
		return take_timeout(value, &options->receive_timeout);
	default:
		return option_store(socket_option_table, options, SOL_SOCKET, name, number);
	}
}

static long get_common(struct socket *socket, int name, struct writer *out)
{
	const struct socket_options *options = &socket->options;
	GUARD(socket->lock);
	switch (name) {
	case SO_DOMAIN:
		return option_put_int(out, socket->family);
	case SO_TYPE:
		return option_put_int(out, socket->type);
	case SO_PROTOCOL:
		return option_put_int(out, socket->protocol);
	case SO_ERROR:
		return option_put_int(out, (int)-socket_take_error_locked(socket));
	case SO_ACCEPTCONN:
		return option_put_int(out, socket->listening);
	case SO_SNDLOWAT:
		return option_put_int(out, 1);
	case SO_TIMESTAMP:
	case SO_TIMESTAMPNS:
	case SO_TIMESTAMP_NEW:
	case SO_TIMESTAMPNS_NEW:
		return option_put_int(out, options->timestamp == name);
	case SO_BSDCOMPAT:
	case SO_INCOMING_NAPI_ID:
		return option_put_int(out, 0);
	case SO_COOKIE: // as sock_diag has it
	case SO_NETNS_COOKIE:
		return put_le64(out, name == SO_COOKIE ? socket->inode : socket->ns->cookie) < 0
			       ? -EINVAL
			       : 0;
	case SO_LINGER:
		return option_put(out, &options->linger, sizeof options->linger);
	case SO_SNDTIMEO:
	case SO_SNDTIMEO_NEW:
		return put_timeout(out, options->send_timeout);
	case SO_RCVTIMEO:
	case SO_RCVTIMEO_NEW:
		return put_timeout(out, options->receive_timeout);
	default:
		break;
	}
	int number;
	TRY(option_load(socket_option_table, options, SOL_SOCKET, name, &number));
	return option_put_int(out, number);
}

static long attach_filter(struct socket *socket, struct cursor code)
{
	OWNED(socket_filter) filter = NULL;
	long made = socket_filter_new(socket->account, code, &filter);
	GUARD(socket->lock);
	TRY(socket->options.locks_filter ? -EPERM : made);
	socket_set_filter(socket, MOVE(filter));
	return 0;
}

static long check_transparency(const struct socket *socket, const struct cred *cred, int level,
			       int name, struct cursor value)
{
	bool asks = ((level == SOL_IP && name == IP_TRANSPARENT) ||
		     (level == SOL_IPV6 && name == IPV6_TRANSPARENT)) &&
		    (socket->family == AF_INET || socket->family == AF_INET6);
	int number = value.left ? value.at[0] : 0;
	IGNORE(option_take_int(value, &number));
	return asks && number ? check_permission(socket, cred, SO_MARK, number) : 0;
}

long socket_set_option(struct socket *socket, const struct socket_caller *caller, int level,
		       int name, struct cursor value)
{
	const struct socket_ops *ops = socket->ops;
	if (level == SOL_SOCKET && name == SO_ATTACH_FILTER)
		return attach_filter(socket, value);
	TRY(check_transparency(socket, caller->cred, level, name, value));
	if (level != SOL_SOCKET)
		return ops->set_option ? ops->set_option(socket, caller, level, name, value)
				       : -EOPNOTSUPP;
	TRY(set_common(socket, caller->cred, name, value));
	if (ops->option_changed)
		ops->option_changed(socket, name);
	return 0;
}

long socket_get_option(struct socket *socket, int level, int name, struct writer *value)
{
	if (level == SOL_SOCKET)
		return name == SO_BINDTODEVICE ? put_device_name(socket, value)
					       : get_common(socket, name, value);
	return socket->ops->get_option ? socket->ops->get_option(socket, level, name, value)
				       : -EOPNOTSUPP;
}
