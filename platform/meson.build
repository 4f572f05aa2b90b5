# The stub and the vDSO are freestanding, so none of the project's flags apply to them.
freestanding = [
  cc.cmd_array(), '-std=gnu17', '-O2', '-D_GNU_SOURCE', '-Wall', '-Wextra', '-Wno-unused-parameter',
  get_option('werror') ? '-Werror' : [], '-I' + meson.project_source_root(),
  '-ffreestanding', '-nostdlib', '-fPIC', '-mgeneral-regs-only', '-fno-stack-protector',
  '-fcf-protection=none', '-U_FORTIFY_SOURCE', '-s', '-Wl,--build-id=none',
]
stub_headers = files(
  '../base/abi.h', '../base/compiler.h', '../base/filter.h', '../base/name_view.h',
  '../base/status.h', 'layout.h', 'stub/answers.h', 'stub/mappings.h',
  'stub/published.h', 'stub/slot.h', 'stub/streams.h', 'stub/stub.h', 'x86_64/regs.h')

vdso = custom_target(
  output: 'vdso.so', input: ['vdso/vdso.c', 'vdso/vdso.lds'], depend_files: stub_headers,
  command: [freestanding, '-shared', '-fasynchronous-unwind-tables', '-Wl,--eh-frame-hdr',
            '-Wl,--hash-style=both,-soname=linux-vdso.so.1', '-T', '@INPUT1@', '@INPUT0@',
            '-o', '@OUTPUT@'])
stub_script = custom_target(
  output: 'stub.lds', input: 'stub/stub.lds.in', depend_files: stub_headers,
  command: [cc.cmd_array(), '-E', '-P', '-x', 'c', '-I' + meson.project_source_root(), '@INPUT@',
            '-o', '@OUTPUT@'])
stub = custom_target(
  output: 'stub.elf', depends: vdso, depend_files: stub_headers,
  input: ['stub/entry.S', 'stub/answers.c', 'stub/boot.c', 'stub/descriptors.c',
          'stub/mappings.c', 'stub/prefetch.c', 'stub/serve.c', 'stub/streams.c',
          'stub/trap.c', 'stub/view.c'],
  command: [freestanding, '-static', '-mno-red-zone', '-mcx16', '-fno-asynchronous-unwind-tables',
            '-T', stub_script, '@INPUT@', '-o', '@OUTPUT@'])
sources += custom_target(
  output: 'image.o', input: 'image.S', depends: stub,
  command: [cc.cmd_array().get(-1), '-c', '@INPUT@', '-o', '@OUTPUT@'])

sources += files(
  'changes.c',
  'counts.c',
  'idle.c',
  'listener.c',
  'ptrace/ptrace.c',
  'rules.c',
  'scheduling.c',
  'slots_file.c',
  'space.c',
  'systrap/placement.c',
  'systrap/shortcuts.c',
  'systrap/systrap.c',
  'template.c',
  'thread.c',
  'x86_64/cpu.c',
  'x86_64/fpu.c',
  'x86_64/sigframe.c',
  'x86_64/trampoline.c',
)
