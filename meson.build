project('picket', 'c', version: '0.1.0', meson_version: '>= 1.0',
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
  '-fno-strict-aliasing', '-fno-omit-frame-pointer', '-fstack-protector-strong',
  language: 'c')

top = include_directories('.')
libraries = [
  dependency('threads'),
  dependency('libseccomp', static: true),
  dependency('liburing', static: true),
  dependency('libxxhash').partial_dependency(compile_args: true),
]

# Each folder adds its files to `sources`.
sources = []
subdir('base')
subdir('platform')
subdir('fs')
subdir('net')
subdir('gofer')
subdir('sentry')
subdir('runtime')

kernel = static_library('kernel', sources, include_directories: top, dependencies: libraries)
subdir('tests')
