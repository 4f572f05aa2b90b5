project('picket', 'c', version: '0.1.0', license: 'Apache-2.0', meson_version: '>= 1.0',
        default_options: ['c_std=gnu17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'])

cc = meson.get_compiler('c')
sanitized = get_option('b_sanitize') != 'none'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPICKET_VERSION="@0@"'.format(meson.project_version()),
  '-DCHECK_LOCK_ORDER=@0@'.format((get_option('lock_order') or sanitized).to_int()),
  '-DSANITIZED=@0@'.format(sanitized.to_int()),
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-Wvla', '-Wmissing-prototypes', '-Wimplicit-fallthrough', '-Wundef',
  '-fno-strict-aliasing', '-fno-omit-frame-pointer',
  language: 'c')

# With static PIE and full RELRO below. A sanitizer makes these checks itself, and better.
hardening = ['-fstack-protector-strong']
if not sanitized
  hardening += ['-fstack-clash-protection', '-ftrivial-auto-var-init=zero']
  if cc.get_id() == 'clang' and cc.version().version_compare('< 16')
    hardening += '-enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang'
  endif
  if get_option('optimization') != '0'
    hardening += ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=3']
  endif
endif

if get_option('fuzz') and get_option('b_sanitize') == 'thread'
  # TSan would see races on the edge counters, and must be able to tell READ_ONCE apart.
  add_project_arguments('-mllvm', '-tsan-distinguish-volatile', language: 'c')
elif get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
endif

top = include_directories('.')
libraries = [
  dependency('threads'),
  cc.find_library('m'),
  dependency('libseccomp', static: true),
  dependency('json-c', static: true),
  dependency('libmd', static: true),
  dependency('libzstd', static: true),
  dependency('zlib', static: true),
  dependency('libxxhash').partial_dependency(compile_args: true),
]

# The counters are a shared mapping of the file, made at start-up, so confined processes count too.
if get_option('profile') != ''
  profiling = '-fprofile-instr-generate=' + get_option('profile')
  libraries += declare_dependency(
    compile_args: [profiling, '-fcoverage-mapping', '-mllvm', '-runtime-counter-relocation'],
    link_args: profiling)
endif

# Each folder adds its files to `sources`.
sources = []
subdir('base')
subdir('platform')
subdir('fs')
subdir('net')
subdir('gofer')
subdir('sentry')
subdir('runtime')

configure_file(output: 'host_syscall_names.inc', capture: true,
               command: [files('scripts/host-syscall-names'), cc.cmd_array()])

# Only picket itself is optimised as a whole. The tests link the same objects' plain code.
whole = (get_option('whole_program') and get_option('optimization') == '2' and
         cc.get_id() == 'gcc' and not sanitized)
lto = whole ? ['-flto=auto', '-ffat-lto-objects'] : []
codegen = lto + ['-ffunction-sections', '-fno-plt']
kernel = static_library('kernel', sources, include_directories: top, dependencies: libraries,
                        c_args: hardening + codegen, pic: false)

# A sanitizer brings its own heap, and cannot be linked statically.
heap = sanitized ? [] : [cc.find_library('jemalloc_pic', static: true)]
small = '-Wl,-z,pack-relative-relocs,--gc-sections' # an idle sandbox is mostly this binary
linking = ['-Wl,-z,relro,-z,now,-z,noexecstack'] + (sanitized ? [] : ['-static-pie', small])
if cc.get_id() == 'clang' # which warns that this overrides meson's -pie
  linking += '-Wno-unused-command-line-argument'
endif
installing = {'install': true}
if get_option('python')
  python_site = import('python').find_installation(pure: false).get_install_dir()
  installing += {'install_dir': python_site / 'picket', 'install_tag': 'python-runtime'}
  subdir('python')
endif
executable('picket', 'runtime/main.c', include_directories: top, link_with: kernel,
           dependencies: [libraries, heap], c_args: hardening + codegen,
           link_args: linking + (whole ? codegen : []), kwargs: installing)

install_data('packaging/picket.bash', rename: 'picket',
             install_dir: get_option('datadir') / 'bash-completion/completions')
install_data('packaging/apparmor', install_dir: get_option('datadir') / 'picket')
documentation = get_option('datadir') / 'doc/picket'
install_data('LICENSE', install_dir: documentation)
install_subdir('docs', install_dir: documentation, strip_directory: true)

if not get_option('python')
  subdir('tests')
  subdir('bench')
endif
