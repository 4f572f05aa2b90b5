// Interfaces and their addresses.
//
// An interface is the loopback, is given by whoever starts the sandbox, or has a `kind` and was
// made by the guest. Only the last can be deleted, moved or put in a bridge, so a guest never
// chooses the frames of a link to the outside.
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "net/core/address.h"
#include "net/core/stack.h"

struct inet_socket;
struct tcp_socket;

enum { LOOPBACK_INDEX = 1, LOOPBACK_MTU = 65536, IPV4_MTU_MIN = 68, IPV6_MTU_MIN = 1280 };
enum { INTERFACES_MAX = 512, ADDRESSES_MAX = 1024, ALIAS_SIZE = 256 };
enum { TRANSMIT_QUEUE_LENGTH = 1000, ABI_IFF_LOWER_UP = 1 << 16 };

struct link_ops {
	const char *kind; // as IFLA_INFO_KIND, or NULL
	// Borrows the packet, which fits the MTU or has a segment_size.
	void (*transmit)(struct interface *, const struct packet *, struct ip_address next_hop);
	// The rest are optional.
	// For an Ethernet: the same with the packet's link header filled in.
	void (*send_frame)(struct interface *, const struct packet *);
	// For a link that stands in for other hosts: takes over a connection that is being opened.
	long (*intercept)(struct interface *, struct tcp_socket *);
	// For the relay: a TCP socket has begun or ceased to listen.
	void (*note_listener)(struct interface *, struct inet_socket *);
	// ICMPv6's neighbour solicitations and advertisements.
	void (*discover)(struct interface *, const struct packet *);
	// Its flags, carrier, MTU or hardware address has changed, or that of one of its ports.
	void (*changed)(struct interface *);
	// Frees what it holds, as it is removed.
	void (*release)(struct interface *);
};

struct link_counters {
	uint64_t packets, bytes, dropped;
};

// Its namespace frees it with mem_free, so keep an index rather than a pointer.
struct interface {
	struct list_node node;
	struct net_ns *ns;
	const struct link_ops *ops;
	int index;
	int host_index; // by which the host's messages name it, or 0
	char name[IFNAMSIZ], alias[ALIAS_SIZE];
	unsigned flags; // IFF_, without those that follow from the carrier
	uint16_t type;	// ARPHRD_
	uint8_t mac[ETH_ALEN];
	unsigned mtu, mtu_max;
	bool mac_is_chosen, mtu_is_chosen; // by the guest
	uint32_t queue_length, group;
	bool carrier;
	int promiscuity; // that packet sockets ask for
	uint32_t carrier_changes;
	bool segments;		// it takes TCP packets of up to 64 KiB with a segment_size
	bool in_memory;		// what it sends comes straight back to this stack
	struct interface *peer; // of a veth, in any namespace
	struct interface *master;
	struct list ports; // of port_node
	struct list_node port_node;
	int conf[CONFS];
	struct link_counters received, sent;
};

struct interface_address {
	struct list_node node;
	struct interface *interface;
	struct ip_address address;
	unsigned prefix;
	struct ip_address peer;	     // the far end of a point-to-point link, or else `address`
	struct ip_address broadcast; // as it is shown, or "any"
	char label[IFNAMSIZ];	     // empty for the interface's name
	uint8_t scope;		     // RT_SCOPE_
	uint8_t protocol;	     // IFAPROT_: who made it
	uint32_t flags;		     // IFA_F_, of those that a guest chooses
	bool is_secondary;	     // an IPv4 address in the network of an earlier one
	int64_t preferred_until, valid_until;
	struct net_timer expiry;
};

static inline bool interface_is_given(const struct interface *interface)
{
	return !interface->ops->kind && !(interface->flags & IFF_LOOPBACK);
}

static inline bool interface_is_running(const struct interface *interface)
{
	return (interface->flags & IFF_UP) && interface->carrier;
}

// For the IPv4 settings that take the greater of its own value and that for all.
static inline int interface_conf(const struct interface *interface, enum conf conf)
{
	return MAX(interface->conf[conf], interface->ns->settings.conf_of_all[conf]);
}

// Notes a change by the guest, for snapshots. `interface` may be NULL.
static inline void interface_note_change(struct net_ns *ns, const struct interface *interface)
{
	ns->is_reconfigured = true;
	ns->differs_from_host |= interface && interface_is_given(interface);
}

// interface.c
// Gives the name that `wanted` stands for, with the lowest free number for a "%d" in it.
MUST_USE long interface_choose_name(const struct net_ns *ns, const char *wanted, char *out);
// Gives it the next index, unless it has one that is free. The caller has chosen its name.
void interface_register(struct net_ns *ns, struct interface *interface);
// Takes it out of use, with its addresses and routes. One that has a kind is freed, and its peer.
void interface_remove(struct interface *interface);
// It arrives down, and with no address. `index` is the one to try, and `name` is as above.
MUST_USE long interface_move(struct interface *interface, struct net_ns *to, const char *name,
			     int index);
// Removes them all.
void interfaces_free(struct net_ns *ns);
struct interface *interface_by_index(const struct net_ns *ns, int index);
struct interface *interface_by_host_index(const struct net_ns *ns, int index);
struct interface *interface_by_name(const struct net_ns *ns, const char *name);
// The one with the lowest index from `from` up, or NULL.
struct interface *interface_next(const struct net_ns *ns, long from);
// With IFF_RUNNING and IFF_LOWER_UP.
unsigned interface_flags(const struct interface *interface);
// One of IF_OPER_.
uint8_t interface_state(const struct interface *interface);
// Tells its kind, its bridge and netlink of a change.
void interface_changed(struct interface *interface);
MUST_USE long interface_set_up(struct interface *interface, bool up);
// Takes those of `flags` that a guest may choose.
MUST_USE long interface_set_flags(struct interface *interface, unsigned flags);
void interface_set_carrier(struct interface *interface, bool carrier);
MUST_USE long interface_set_mtu(struct interface *interface, unsigned mtu);
MUST_USE long interface_set_mac(struct interface *interface, const uint8_t *mac);
MUST_USE long interface_rename(struct interface *interface, const char *name);
// Takes it out of its bridge, if it is in one.
void interface_leave_master(struct interface *interface);

// address.c
// With the defaults for the rest.
struct interface_address address_of_interface(struct interface *interface,
					      struct ip_address address, unsigned prefix);
// Copies `wanted`. With `routed`, its network is reached through the interface.
MUST_USE long address_insert(const struct interface_address *wanted, bool routed);
MUST_USE long address_add(struct interface *interface, struct ip_address address, unsigned prefix,
			  bool routed);
void address_set_lifetime(struct interface_address *address, int64_t preferred_until,
			  int64_t valid_until);
void address_remove(struct interface_address *address);
// Removes the interface's addresses of that family, or all for AF_UNSPEC.
void addresses_remove(struct interface *interface, int family);
// Gives an interface that is up the addresses and routes that it gets by itself.
MUST_USE long addresses_start(struct interface *interface);
struct interface_address *address_first(const struct interface *interface, int family);
// `interface` may be NULL for any.
struct interface_address *address_find(const struct net_ns *ns, const struct interface *interface,
				       struct ip_address address);
// The entry that makes `address` one of this host's, or NULL.
const struct interface_address *address_owner(const struct net_ns *ns, struct ip_address address);
// "Any" if its network has none.
struct ip_address address_broadcast(const struct interface_address *address);
bool address_is_broadcast(const struct net_ns *ns, struct ip_address address);
// As IFA_FLAGS.
uint32_t address_flags(const struct interface_address *address);
