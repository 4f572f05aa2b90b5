# None of these is built unless tests/run-fuzz asks for it.
constants = custom_target(
  output: 'constants.inc',
  input: ['calls/values.txt', 'calls/ordinary.txt', 'calls/mounts.txt', 'calls/published.txt', 'calls/sandboxed.txt'],
  command: [files('list-constants'), '@INPUT@'], capture: true)
executable('fuzz-executor', constants,
           files('executor/host.c', 'executor/main.c', 'executor/mounts.c', 'executor/objects.c', 'executor/parse.c',
                 'executor/program.c', 'executor/show.c', 'executor/tree.c'),
           include_directories: top, pie: false, link_args: '-static',
           override_options: ['b_sanitize=none', 'b_pie=false'], build_by_default: false,
           c_args: uncounted)

if get_option('fuzz')
  probing = ['-Wl,-T,' + meson.current_source_dir() / 'probe.lds', '-lm']
  foreach function : ['check_failed', 'filter_install', 'fork', 'mutex_lock', 'overlays_watch',
                      'process_launch', 'sandbox_end', 'syscall_dispatch', '_exit']
    probing += '-Wl,--wrap=' + function
  endforeach
  executable('picket-probed', '../../runtime/main.c', 'probe.c', include_directories: top,
             link_with: kernel, dependencies: libraries, link_args: probing,
             build_by_default: false)

  # Every C file in parsers/ is a libFuzzer target.
  foreach path : run_command('find', '.', '-path', './parsers/*.c', check: true).stdout().split()
    executable('fuzz-' + path.split('/')[-1].replace('.c', ''), path, include_directories: top,
               link_with: kernel, dependencies: [cmocka, libraries], link_args: '-fsanitize=fuzzer',
               build_by_default: false)
  endforeach
endif
