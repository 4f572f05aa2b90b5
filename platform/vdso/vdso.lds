/* One segment, as loaders expect of a vDSO. */
PHDRS {
	text PT_LOAD FILEHDR PHDRS FLAGS(5);
	dynamic PT_DYNAMIC FLAGS(4);
	unwind PT_GNU_EH_FRAME;
}
SECTIONS {
	. = SIZEOF_HEADERS;
	.hash : { *(.hash) } :text
	.gnu.hash : { *(.gnu.hash) }
	.dynsym : { *(.dynsym) }
	.dynstr : { *(.dynstr) }
	.gnu.version : { *(.gnu.version) }
	.gnu.version_d : { *(.gnu.version_d) }
	.dynamic : { *(.dynamic) } :text :dynamic
	.eh_frame_hdr : { *(.eh_frame_hdr) } :text :unwind
	.eh_frame : { *(.eh_frame) } :text
	/* Programs remember these addresses, and a snapshot opens in later builds. */
	.text 0x800 : {
		*(.text.clock_gettime) . = 0x100;
		*(.text.clock_getres) . = 0x200;
		*(.text.gettimeofday) . = 0x300;
		*(.text.time) . = 0x400;
		*(.text .text.*)
	}
	/DISCARD/ : { *(.comment .note.*) }
}
VERSION {
	LINUX_2.6 { global: __vdso_*; local: *; };
}
