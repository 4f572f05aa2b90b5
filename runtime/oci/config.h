// A bundle's config.json, checked and put into the terms of the rest of the runtime.
#pragma once

#include "gofer/gofer.h"
#include "runtime/cgroup/scope.h"
#include "runtime/oci/process.h"
#include "runtime/oci/users.h"

#define OCI_VERSION "1.1.0"

struct oci_config {
	struct field json;
	const char *bundle; // absolute
	struct container_spec container;
	struct gofer_config gofer;
	struct id_maps *export_maps; // for each of the gofer's exports
	size_t submount_count;	     // of those exports, which the config does not name
	struct oci_process process;
	struct resources resources;
	const char *cgroup_path;
	struct scope scope; // instead, under the systemd driver
	int oom_score;
	bool is_podmans;
	// The host network namespace of the stand-in: a path, "" for a new one, or NULL for ours.
	const char *network;
	const char
		*pinned[3]; // the paths of its IPC and UTS namespaces, if they are that; then NULL
	// The container whose sandbox this one joins, or NULL if it gets a sandbox of its own.
	const char *joins;
};

// Ends the command if it is malformed, or asks for what picket cannot do.
struct oci_config oci_config_read(const char *bundle, const char *id);
