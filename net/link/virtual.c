// Veths and dummies, and the choice among kinds.
//
// A frame crosses a veth as deferred work of the peer's namespace, so nothing recurses. One that
// goes round a loop of bridges is dropped after HOPS_MAX veths. Flooding can copy it on the way,
// but the queue of each namespace is bounded, so every storm ends.
#include "net/link/virtual.h"

#include "net/link/bridge.h"

enum { HOPS_MAX = 32, VLAN_TAG = 4 };

static void cross_veth(struct interface *interface, const struct packet *frame)
{
	struct interface *peer = interface->peer;
	bool fits =
		peer && (frame->segment_size || packet_wire_size(frame) <= peer->mtu + VLAN_TAG);
	struct packet *copy = fits && frame->link.hops < HOPS_MAX
				      ? packet_queue(peer, frame, ethernet_receive)
				      : NULL;
	if (!copy) {
		interface->sent.dropped++;
		return;
	}
	copy->link.hops++;
	copy->tracking = (struct packet_tracking){ 0 };
	copy->stands_in = copy->is_local = copy->foreign = copy->to_group = false;
	if (peer->ns != interface->ns)
		copy->mark = 0;
}

static void veth_changed(struct interface *interface)
{
	struct interface *peer = interface->peer;
	bool carrier = peer && (interface->flags & peer->flags & IFF_UP);
	ethernet_changed(interface);
	interface_set_carrier(interface, carrier);
	if (peer)
		interface_set_carrier(peer, carrier);
}

static const struct link_ops veth_ops = { "veth", ETHERNET_OPS, .send_frame = cross_veth,
					  .changed = veth_changed, .release = ethernet_release };

bool link_is_veth(const struct interface *interface)
{
	return interface->ops == &veth_ops;
}

void veth_pair(struct interface *a, struct interface *b)
{
	a->peer = b;
	b->peer = a;
}

static void discard(struct interface *interface, const struct packet *frame)
{
}

static const struct link_ops dummy_ops = { "dummy", ETHERNET_OPS, .send_frame = discard,
					   .changed = ethernet_changed,
					   .release = ethernet_release };

long link_new(struct net_ns *ns, const char *kind, struct interface **out)
{
	if (!strcmp(kind, "bridge"))
		return bridge_new(ns, out);
	bool is_veth = !strcmp(kind, veth_ops.kind);
	if (!is_veth && strcmp(kind, dummy_ops.kind) != 0)
		return -EOPNOTSUPP;
	struct ethernet *ethernet = NEW(ns->account, struct ethernet);
	if (!ethernet)
		return -ENOMEM;
	ethernet_init(ethernet, ns, is_veth ? &veth_ops : &dummy_ops);
	*out = &ethernet->interface;
	if (is_veth) {
		(*out)->carrier = false;
		(*out)->carrier_changes = 1;
	} else {
		(*out)->flags = IFF_BROADCAST | IFF_NOARP;
	}
	return 0;
}

long link_register(struct interface *interface, struct net_ns *ns, const char *name, int index)
{
	if (index < 0)
		return -EINVAL;
	if (ns->interface_count >= INTERFACES_MAX)
		return -ENOSPC;
	if (index && interface_by_index(ns, index))
		return -EBUSY;
	TRY(interface_choose_name(ns, name, interface->name));
	interface->index = index;
	interface_register(ns, interface);
	interface_note_change(ns, interface);
	return 0;
}
