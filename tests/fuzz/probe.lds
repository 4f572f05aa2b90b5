/* Gives the edge counters pages of their own, so that a shared mapping can replace them. */
SECTIONS {
	__sancov_cntrs : ALIGN(4096) { *(__sancov_cntrs) . = ALIGN(4096); }
} INSERT AFTER .data;
