// Capabilities as config.json and state.json spell them.
#pragma once

// The names of the capabilities, by number, and then NULL.
extern const char *const capability_names[];
