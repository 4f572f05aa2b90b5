// The stub's ELF file, embedded.

	.section .rodata
	.balign 16
	.globl stub_image, stub_image_end
stub_image:
	.incbin "platform/stub.elf"
stub_image_end:

	.section .note.GNU-stack, "", @progbits
