#include "net/core/filter.h"

long socket_filter_new(struct account *account, struct cursor code, struct socket_filter **out)
{
	size_t len = code.left / sizeof(struct sock_filter);
	OWNED(socket_filter) filter = NEW_FLEX(account, struct socket_filter, code, len);
	if (!filter)
		return -ENOMEM;
	ref_init(&filter->ref);
	filter->len = len;
	TRY(cur_bytes(&code, filter->code, len * sizeof filter->code[0]));
	TRY(bpf_check_for_packets(filter->code, len));
	*out = MOVE(filter);
	return 0;
}

void socket_filter_put(struct socket_filter *filter)
{
	if (ref_put(&filter->ref))
		mem_free(filter);
}

void socket_set_filter(struct socket *socket, struct socket_filter *filter)
{
	socket_filter_putp(&socket->filter);
	socket->filter = filter;
}

long socket_filter_run(const struct socket *socket, const struct bpf_packet *packet)
{
	uint32_t kept =
		socket->filter ? bpf_run_on_packet(socket->filter->code, packet) : UINT32_MAX;
	return kept ? (long)MIN((size_t)kept, packet->data.left) : -EPERM;
}
