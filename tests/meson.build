# Every C file in guest/, unit/ and e2e/ is a program, built only when tests/run asks for it.
cmocka = dependency('cmocka')
liburing = dependency('liburing', static: true)
unsanitized = ['b_sanitize=none']
uncounted = get_option('fuzz') ? ['-fno-sanitize=fuzzer-no-link'] : []

guest_support = static_library('guest_support', 'support/guest.c', include_directories: top,
                               override_options: unsanitized, c_args: uncounted,
                               build_by_default: false)
case_filter = files('support/case_filter.c')

programs = []
foreach path : run_command('find', 'guest', 'e2e', 'unit', '-maxdepth', '1', '-name', '*.c',
                           check: true).stdout().split()
  name = path.replace('/', '-').replace('.c', '')
  if path.startswith('unit/')
    programs += executable(name, path, case_filter, include_directories: top, link_with: kernel,
                           dependencies: [cmocka, libraries], build_by_default: false,
                           link_args: '-fno-lto',
                           link_depends: name == 'unit-sweeps' ? sweeps_guest : [])
  elif path.startswith('guest/')
    programs += executable(name, path, case_filter, include_directories: top,
                           link_with: guest_support, link_args: ['-lm', '-pthread'],
                           dependencies: [cmocka, liburing],
                           override_options: unsanitized, c_args: uncounted,
                           build_by_default: false)
  else
    programs += executable(name, path, include_directories: top, link_args: '-pthread',
                           override_options: unsanitized, c_args: uncounted,
                           build_by_default: false)
  endif
  if name == 'e2e-one_of_each'
    sweeps_guest = programs[-1]
  endif
endforeach
alias_target('test-programs', guest_support, programs)

subdir('fuzz')
