#include "net/core/save.h"

#include <limits.h>

#include "net/core/filter.h"
#include "net/core/interface.h"
#include "net/core/settings.h"

enum { SLICES_AT_ONCE = 64, SETTING_NAME_MAX = 64, SETTING_TEXT_MAX = 1 << 20 };

const struct snapshot_kind any_socket_kind = { "any_socket" };

long snapshot_ip(struct snapshot *s, struct ip_address *address)
{
	return snapshot_bytes(s, address->bytes, sizeof address->bytes);
}

long snapshot_endpoint(struct snapshot *s, struct endpoint *endpoint)
{
	return snapshot_ip(s, &endpoint->address) ?: SNAP(s, endpoint->port);
}

long snapshot_slice(struct snapshot *s, struct slice *slice, size_t most)
{
	const void *bytes = slice->data;
	size_t len = slice->len;
	TRY(snapshot_span(s, &bytes, &len, most));
	if (s->loading && len &&
	    slice_join(s->account, cursor_of(bytes, len), cursor_of(NULL, 0), slice))
		return -ENOMEM;
	return 0;
}

// As slices, of which the last is empty.
long snapshot_byte_queue(struct snapshot *s, struct byte_queue *queue)
{
	for (size_t done = 0; done < queue->len;) {
		struct slice slices[SLICES_AT_ONCE];
		size_t count =
			byte_queue_peek(queue, done, queue->len - done, slices, SLICES_AT_ONCE);
		for (size_t i = 0; i < count; done += slices[i++].len)
			TRY(snapshot_slice(s, &slices[i], INT_MAX));
	}
	for (;;) {
		OWNED_SLICE(slice);
		TRY(snapshot_slice(s, &slice, INT_MAX));
		if (!slice.len)
			return 0;
		if (byte_queue_append(queue, s->account, slice) < 0)
			return -ENOMEM;
	}
}

long snapshot_options(struct snapshot *s, struct option_table table, void *options)
{
	for (size_t i = 0; TRY(snapshot_flag(s, i < table.count)); i++) {
		struct option_row row = table.rows[s->loading ? 0 : i];
		int value, fresh;
		TRY(option_load(table, options, row.level, row.name, &value));
		TRY(SNAP(s, row.level, row.name, value));
		TRY(SNAP_CHECK(s, option_load(table, options, row.level, row.name, &fresh) == 0));
		if (value != fresh) // a default need not be a value that can be set
			TRY(SNAP_CHECK(s,
				       !option_store(table, options, row.level, row.name, value)));
	}
	return 0;
}

static long code_filter(struct snapshot *s, struct socket *socket)
{
	const void *code = socket->filter ? socket->filter->code : NULL;
	size_t size = socket->filter ? socket->filter->len * sizeof(struct sock_filter) : 0;
	TRY(snapshot_span(s, &code, &size, BPF_MAXINSNS * sizeof(struct sock_filter)));
	return SNAP_CHECK(
		s, !s->loading || !size ||
			   !socket_filter_new(s->account, cursor_of(code, size), &socket->filter));
}

long snapshot_socket_fields(struct snapshot *s, struct socket *socket)
{
	struct socket_options *o = &socket->options;
	TRY(SNAP(s, socket->owner, socket->error, socket->shutdown));
	TRY(s->version >= 2 ? SNAP(s, socket->group) : 0);
	TRY(snapshot_options(s, socket_option_table, o));
	TRY(SNAP(s, o->timestamp, o->send_buffer_is_set, o->receive_buffer_is_set,
		 o->linger.l_onoff, o->linger.l_linger, o->send_timeout, o->receive_timeout));
	int64_t stamp = socket->stamp;
	if (s->version >= 2)
		TRY(code_filter(s, socket)
			    ?: SNAP(s, stamp, socket->notes_stamps, socket->copied_sends,
				    socket->copies_told));
	socket->stamp = stamp;
	return SNAP_CHECK(s, socket->error >= 0 && socket->error <= EHWPOISON &&
				     !(socket->shutdown & ~SHUT_BOTH) &&
				     MIN(o->send_buffer, o->receive_buffer) >= RECEIVE_BUFFER_MIN &&
				     (!o->timestamp || o->timestamp == SO_TIMESTAMP ||
				      o->timestamp == SO_TIMESTAMPNS ||
				      o->timestamp == SO_TIMESTAMP_NEW ||
				      o->timestamp == SO_TIMESTAMPNS_NEW) &&
				     o->linger.l_linger >= 0 && o->send_timeout >= 0 &&
				     o->receive_timeout >= 0);
}

long snapshot_net_settings(struct snapshot *s, struct net_ns *ns)
{
	for (size_t i = 0; TRY(snapshot_flag(s, net_setting_name(i))); i++) {
		const char *name = net_setting_name(i);
		CLEANUP(text_free) struct text shown = { .account = &kernel_account };
		if (!s->loading)
			net_setting_show(ns, name, &shown);
		if (shown.failed)
			return -ENOMEM;
		const char *value = shown.data;
		TRY(snapshot_string(s, &name, SETTING_NAME_MAX));
		TRY(snapshot_string(s, &value, SETTING_TEXT_MAX));
		if (s->loading)
			TRY(SNAP_CHECK(s, net_setting_store(ns, name, value) == 0));
	}
	// Later versions list these with the interfaces.
	static const int scopes[] = { CONF_OF_ALL, CONF_OF_NEW, LOOPBACK_INDEX };
	for (size_t i = 0; s->version < 2 && i < ARRAY_SIZE(scopes); i++) {
		bool disabled = false;
		TRY(SNAP(s, disabled));
		NET_GUARD(ns);
		if (disabled != net_conf_of(ns, scopes[i])[CONF6_disable_ipv6])
			TRY(net_conf_set(ns, scopes[i], CONF6_disable_ipv6, disabled));
	}
	return 0;
}
