// /sys/class/net and /sys/devices/virtual/net, which show the reader's network namespace.
#include <net/if_arp.h>

#include "net/link/bridge.h"
#include "net/link/tun.h"
#include "sentry/proc/tables.h"

// The lock is held.
static struct interface *interface_of(const struct proc_view *view, long index)
{
	return view->reader ? interface_by_index(view->reader->ns->net, (int)index) : NULL;
}

long proc_next_interface(const struct proc_view *directory, long from)
{
	GUARD(&net_mutex);
	const struct interface *next =
		directory->reader ? interface_next(directory->reader->ns->net, from) : NULL;
	return next ? next->index : -1;
}

void proc_name_interface(const struct proc_view *directory, long index, char *out)
{
	GUARD(&net_mutex);
	const struct interface *interface = interface_of(directory, index);
	strcpy(out, interface ? interface->name : "");
}

long proc_find_interface(const struct proc_view *directory, const char *name)
{
	if (!directory->reader || directory->reader->frozen) // its links may have yet to be loaded
		return strcmp(name, "lo") ? 0 : LOOPBACK_INDEX;
	GUARD(&net_mutex);
	const struct interface *interface =
		strlen(name) < IFNAMSIZ ? interface_by_name(directory->reader->ns->net, name)
					: NULL;
	return interface ? interface->index : -ENOENT;
}

enum attribute {
	// Numbers.
	ZERO,
	ADDRESS_LENGTH,
	CARRIER,
	CARRIER_CHANGES,
	GROUP,
	INDEX,
	LINK,
	MTU,
	QUEUE_LENGTH,
	SPEED,
	TYPE,
	PORT_STATE,
	RX_BYTES,
	RX_DROPPED,
	RX_PACKETS,
	TX_BYTES,
	TX_DROPPED,
	TX_PACKETS,
	// Text.
	ADDRESS,
	ALIAS,
	BROADCAST,
	DUPLEX,
	FLAGS,
	STATE,
	EVENT,
	PORT_NUMBER,
	TUN_FLAGS,
	// Symlinks.
	OWN_PATH,
	MASTER_PATH,
	PORT_PATH,
};

static void show_mac(const struct interface *interface, const uint8_t *mac, struct text *out)
{
	for (int i = 0; interface->type != ARPHRD_NONE && i < ETH_ALEN; i++)
		text_printf(out, i ? ":%02x" : "%02x", mac[i]);
	text_printf(out, "\n");
}

static long show_text(struct interface *interface, enum attribute attribute, struct text *out)
{
	static const char *const states[] = { "unknown", [2] = "down",
					      "lowerlayerdown", [6] = "up" };
	static const uint8_t everyone[ETH_ALEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff };
	bool is_loopback = interface->flags & IFF_LOOPBACK;
	if (attribute == ADDRESS || attribute == BROADCAST)
		show_mac(interface, attribute == ADDRESS || is_loopback ? interface->mac : everyone,
			 out);
	else if (attribute == ALIAS)
		text_printf(out, "%s%s", interface->alias, *interface->alias ? "\n" : "");
	else if (attribute == DUPLEX)
		text_printf(out, "full\n");
	else if (attribute == FLAGS)
		text_printf(out, "%#x\n",
			    interface->flags |
				    (interface->master ? IFF_PROMISC | IFF_ALLMULTI : 0));
	else if (attribute == STATE)
		text_printf(out, "%s\n", states[interface_state(interface)]);
	else if (attribute == EVENT)
		text_printf(out, "%sINTERFACE=%s\nIFINDEX=%d\n",
			    bridge_of(interface) ? "DEVTYPE=bridge\n" : "", interface->name,
			    interface->index);
	else if (attribute == TUN_FLAGS && tun_of(interface))
		text_printf(out, "%#x\n", tun_of(interface)->flags);
	else if (attribute == OWN_PATH)
		text_printf(out, "../../devices/virtual/net/%s", interface->name);
	else if (!interface->master)
		return -ENODEV;
	else if (attribute == PORT_NUMBER)
		text_printf(out, "%#x\n", ethernet_of(interface)->port_number);
	else if (attribute == MASTER_PATH)
		text_printf(out, "../%s", interface->master->name);
	else
		text_printf(out, "../../%s/brport", interface->name);
	return 0;
}

static long show_attribute(const struct proc_view *view, struct text *out)
{
	enum { MEGABITS = 10000, FORWARDING = 3 };
	enum attribute attribute = view->entry->argument;
	GUARD(&net_mutex);
	struct interface *it = interface_of(view, view->number);
	if (!it)
		return -ENODEV;
	bool is_of_link = attribute == SPEED || attribute == DUPLEX;
	if ((is_of_link && (it->flags & IFF_LOOPBACK)) ||
	    ((is_of_link || attribute == CARRIER) && !(it->flags & IFF_UP)))
		return -EINVAL;
	if (attribute >= ADDRESS)
		return show_text(it, attribute, out);
	const uint64_t numbers[] = { [ADDRESS_LENGTH] = it->type == ARPHRD_NONE ? 0 : ETH_ALEN,
				     [CARRIER] = it->carrier,
				     [CARRIER_CHANGES] = it->carrier_changes,
				     [GROUP] = it->group,
				     [INDEX] = (uint64_t)it->index,
				     [LINK] = (uint64_t)(it->peer ?: it)->index,
				     [MTU] = it->mtu,
				     [QUEUE_LENGTH] = it->queue_length,
				     [SPEED] = MEGABITS,
				     [TYPE] = it->type,
				     [PORT_STATE] = it->master && bridge_port_forwards(it)
							    ? FORWARDING
							    : 0,
				     [RX_BYTES] = it->received.bytes,
				     [RX_DROPPED] = it->received.dropped,
				     [RX_PACKETS] = it->received.packets,
				     [TX_BYTES] = it->sent.bytes,
				     [TX_DROPPED] = it->sent.dropped,
				     [TX_PACKETS] = it->sent.packets };
	text_printf(out, "%lu\n", numbers[attribute]);
	return 0;
}

static long parse_setting(const struct proc_view *view, const char *text, uint32_t *out)
{
	long value;
	if (!net_capable(view->reader->ns->net, view->opener, CAP_NET_ADMIN))
		return -EPERM;
	TRY(proc_parse_number(text, &value));
	*out = (uint32_t)value;
	return *out == value ? 0 : -EINVAL;
}

static long store_attribute(const struct proc_view *view, const char *text)
{
	uint32_t value;
	TRY(parse_setting(view, text, &value));
	NET_GUARD(view->reader->ns->net);
	struct interface *interface = interface_of(view, view->number);
	if (!interface)
		return -ENODEV;
	interface_note_change(interface->ns, interface);
	if (view->entry->argument == MTU)
		return interface_set_mtu(interface, value);
	interface->queue_length = value;
	return 0;
}

// The options of a bridge and of a port are two series, numbered by their place in the list.
static const struct bridge_option *options_of(const struct proc_entry *entry)
{
	return entry->argument ? bridge_port_options : bridge_options;
}

static long next_option(const struct proc_view *directory, long from)
{
	const struct bridge_option *options = options_of(directory->entry);
	long count = 0;
	while (options[count].name)
		count++;
	return from < count ? from : -1;
}

static void name_option(const struct proc_view *directory, long number, char *out)
{
	strcpy(out, options_of(directory->entry)[number].name);
}

static long find_option(const struct proc_view *directory, const char *name)
{
	const struct bridge_option *options = options_of(directory->entry);
	for (long i = 0; options[i].name; i++)
		if (!strcmp(options[i].name, name))
			return i;
	return -ENOENT;
}

static uint32_t *values_of(const struct proc_view *view)
{
	struct interface *interface = interface_of(view, view->outer_number);
	if (!interface ||
	    !(view->entry->argument ? interface->master != NULL : !!bridge_of(interface)))
		return NULL;
	return interface->master ? ethernet_of(interface)->port_options
				 : bridge_of(interface)->options;
}

static long show_option(const struct proc_view *view, struct text *out)
{
	GUARD(&net_mutex);
	const uint32_t *values = values_of(view);
	if (values)
		text_printf(out, "%u\n", values[options_of(view->entry)[view->number].type]);
	return values ? 0 : -ENODEV;
}

static long store_option(const struct proc_view *view, const char *text)
{
	uint32_t value;
	TRY(parse_setting(view, text, &value));
	GUARD(&net_mutex);
	uint32_t *values = values_of(view);
	return values ? bridge_option_set(&options_of(view->entry)[view->number], values, value)
		      : -ENODEV;
}

static bool is_port_of(const struct proc_view *directory, long index)
{
	GUARD(&net_mutex);
	const struct interface *port = interface_of(directory, index);
	return port && port->master && port->master->index == directory->number;
}

static long next_port(const struct proc_view *directory, long from)
{
	while ((from = proc_next_interface(directory, from)) >= 0 && !is_port_of(directory, from))
		from++;
	return from;
}

static long find_port(const struct proc_view *directory, const char *name)
{
	long index = TRY(proc_find_interface(directory, name));
	return is_port_of(directory, index) ? index : -ENOENT;
}

static bool is_bridge(const struct proc_view *directory)
{
	GUARD(&net_mutex);
	const struct interface *interface = interface_of(directory, directory->number);
	return interface && bridge_of(interface);
}

static bool is_port(const struct proc_view *directory)
{
	GUARD(&net_mutex);
	const struct interface *interface = interface_of(directory, directory->number);
	return interface && interface->master;
}

static bool is_tun(const struct proc_view *directory)
{
	GUARD(&net_mutex);
	const struct interface *interface = interface_of(directory, directory->number);
	return interface && tun_of(interface);
}

#define SHOWN(name, which, ...) \
	PROC_FILE(name, 0444, show_attribute, .argument = (which), __VA_ARGS__)
#define STORED(name, which)                                                                    \
	PROC_FILE(name, 0644, show_attribute, .store = store_attribute, .is_of_network = true, \
		  .argument = (which))
#define LINK_TO(name, which, ...) \
	PROC_LINK(name, .show = show_attribute, .argument = (which), __VA_ARGS__)
#define OPTION(of_port)                                                                \
	PROC_FILE("", 0644, show_option, .store = store_option, .is_of_network = true, \
		  .argument = (of_port))

static const struct proc_entry bridge_option = OPTION(false), port_option = OPTION(true);
static const struct proc_entry port_link = LINK_TO("", PORT_PATH), own_link = LINK_TO("", OWN_PATH);
static const struct proc_series of_bridge = { &bridge_option, next_option, .name = name_option,
					      .find = find_option },
				of_port = { &port_option, next_option, .name = name_option,
					    .find = find_option },
				ports = { &port_link, next_port, .name = proc_name_interface,
					  .find = find_port };

static const struct proc_entry port_entries[] = {
	PROC_LINK("bridge", .text = "../master"),
	SHOWN("port_no", PORT_NUMBER),
	SHOWN("state", PORT_STATE),
	PROC_END,
};

// No link here has errors, and none counts multicast apart.
static const struct proc_entry statistics[] = {
	SHOWN("collisions", ZERO),
	SHOWN("multicast", ZERO),
	SHOWN("rx_bytes", RX_BYTES),
	SHOWN("rx_compressed", ZERO),
	SHOWN("rx_crc_errors", ZERO),
	SHOWN("rx_dropped", RX_DROPPED),
	SHOWN("rx_errors", ZERO),
	SHOWN("rx_fifo_errors", ZERO),
	SHOWN("rx_frame_errors", ZERO),
	SHOWN("rx_length_errors", ZERO),
	SHOWN("rx_missed_errors", ZERO),
	SHOWN("rx_nohandler", ZERO),
	SHOWN("rx_over_errors", ZERO),
	SHOWN("rx_packets", RX_PACKETS),
	SHOWN("tx_aborted_errors", ZERO),
	SHOWN("tx_bytes", TX_BYTES),
	SHOWN("tx_carrier_errors", ZERO),
	SHOWN("tx_compressed", ZERO),
	SHOWN("tx_dropped", TX_DROPPED),
	SHOWN("tx_errors", ZERO),
	SHOWN("tx_fifo_errors", ZERO),
	SHOWN("tx_heartbeat_errors", ZERO),
	SHOWN("tx_packets", TX_PACKETS),
	SHOWN("tx_window_errors", ZERO),
	PROC_END,
};

static const struct proc_entry directory = PROC_DIR(
	"", SHOWN("addr_len", ADDRESS_LENGTH), SHOWN("address", ADDRESS),
	PROC_DIR_OF("bridge", .series = &of_bridge, .exists = is_bridge),
	PROC_DIR_OF("brif", .series = &ports, .exists = is_bridge), SHOWN("broadcast", BROADCAST),
	PROC_DIR_OF("brport", .children = port_entries, .series = &of_port, .exists = is_port,
		    .argument = true),
	SHOWN("carrier", CARRIER), SHOWN("carrier_changes", CARRIER_CHANGES),
	PROC_TEXT("dev_id", "0x0"), SHOWN("dev_port", ZERO), SHOWN("dormant", ZERO),
	SHOWN("duplex", DUPLEX), SHOWN("flags", FLAGS), SHOWN("ifalias", ALIAS),
	SHOWN("ifindex", INDEX), SHOWN("iflink", LINK), SHOWN("link_mode", ZERO),
	LINK_TO("master", MASTER_PATH, .exists = is_port), STORED("mtu", MTU),
	SHOWN("netdev_group", GROUP), SHOWN("operstate", STATE), SHOWN("proto_down", ZERO),
	PROC_DIR("queues", PROC_EMPTY_DIR("rx-0"), PROC_EMPTY_DIR("tx-0")), SHOWN("speed", SPEED),
	PROC_DIR_OF("statistics", .children = statistics),
	PROC_LINK("subsystem", .text = "../../../../class/net"), SHOWN("testing", ZERO),
	SHOWN("tun_flags", TUN_FLAGS, .exists = is_tun), STORED("tx_queue_len", QUEUE_LENGTH),
	SHOWN("type", TYPE), SHOWN("uevent", EVENT));

const struct proc_series proc_interfaces = PROC_INTERFACES(&directory);
const struct proc_series proc_interface_links = PROC_INTERFACES(&own_link);
