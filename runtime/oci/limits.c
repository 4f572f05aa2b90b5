#include "runtime/oci/limits.h"

#include <string.h>

#include "runtime/support/lasting.h"

static int64_t read_limit(struct field resources, const char *path)
{
	return field_integer(field_at(resources, path), -1, INT64_MAX, 0);
}

static void read_io(struct field io, struct resources *r)
{
	static const char *const keys[THROTTLE_KINDS] = { "throttleReadBpsDevice",
							  "throttleWriteBpsDevice",
							  "throttleReadIOPSDevice",
							  "throttleWriteIOPSDevice" };
	struct field weight = field_at(io, "weight");
	if (field_unsigned(weight, 0))
		r->io_weight = field_integer(weight, IO_WEIGHT_MIN, IO_WEIGHT_MAX, 0);
	size_t count = 0;
	for (int kind = 0; kind < THROTTLE_KINDS; kind++)
		count += field_count(field_at(io, keys[kind]));
	r->throttles = lasting_array(count, sizeof *r->throttles);
	for (int kind = 0; kind < THROTTLE_KINDS; kind++) {
		struct field list = field_at(io, keys[kind]);
		for (size_t i = 0; i < field_count(list); i++) {
			struct field entry = field_item(list, i);
			r->throttles[r->throttle_count++] = (struct throttle){
				kind, field_integer(field_at(entry, "major"), 0, UINT32_MAX, 0),
				field_integer(field_at(entry, "minor"), 0, UINT32_MAX, 0),
				field_integer(field_at(entry, "rate"), 0, INT64_MAX, 0)
			};
		}
	}
}

bool resources_limit_io(struct field field)
{
	struct resources r = { 0 };
	read_io(field_at(field, "blockIO"), &r);
	return r.throttle_count;
}

struct resources resources_read(struct field field)
{
	// A guest opens no host device and maps no huge page file, so `devices` and
	// `hugepageLimits` hold by themselves.
	static const char *const unsupported[] = {
		"blockIO.leafWeight",
		"blockIO.weightDevice",
		"network",
		"rdma",
		"memory.disableOOMKiller",
		"cpu.realtimeRuntime",
		"cpu.realtimePeriod",
		"cpu.burst",
		"cpu.idle",
	};
	for (size_t i = 0; i < ARRAY_SIZE(unsupported); i++)
		field_refuse_if_set(field_at(field, unsupported[i]));
	struct field unified = field_at(field, "unified");
	for (char **file = field_keys(unified); *file; file++)
		if (strchr(*file, '/') || !field_string(field_member(unified, *file), NULL))
			field_refuse(unified, "must map names of files to strings");
	// Engines send the highest number for "as the host has it".
	uint64_t swappiness = field_unsigned(field_at(field, "memory.swappiness"), UINT64_MAX);
	struct resources r = {
		.swappiness = swappiness == UINT64_MAX ? NULL : lasting_printf("%lu", swappiness),
		.memory = read_limit(field, "memory.limit"),
		.memory_and_swap = read_limit(field, "memory.swap"),
		.memory_reserved = read_limit(field, "memory.reservation"),
		.cpu_shares = field_integer(field_at(field, "cpu.shares"), 0, INT64_MAX, 0),
		.cpu_quota = read_limit(field, "cpu.quota"),
		.cpu_period = field_integer(field_at(field, "cpu.period"), 0, INT64_MAX, 0),
		.tasks = field_integer(field_at(field, "pids.limit"), -1, INT32_MAX, 0),
		.cpus = field_string(field_at(field, "cpu.cpus"), ""),
		.memory_nodes = field_string(field_at(field, "cpu.mems"), ""),
		.unified = unified.value,
	};
	read_io(field_at(field, "blockIO"), &r);
	return r;
}

struct scope scope_read(struct field path, const char *id)
{
	char *name = lasting_printf("%s", field_string(path, ""));
	if (!*name)
		name = lasting_printf(":picket:%s", id);
	const char *slice = strsep(&name, ":"), *prefix = strsep(&name, ":");
	if (!name || !*name || strpbrk(name, ":/") || strchr(slice, '/') || strchr(prefix, '/'))
		field_refuse(path, "must be SLICE:PREFIX:NAME under --systemd-cgroup");
	return (struct scope){ *slice		    ? slice
			       : scope_is_of_user() ? "user.slice"
						    : "system.slice",
			       lasting_printf("%s%s%s.scope", prefix, *prefix ? "-" : "", name) };
}
