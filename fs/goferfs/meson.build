sources += files(
  'attributes.c',
  'change.c',
  'descriptors.c',
  'directory.c',
  'goferfs.c',
  'lookup.c',
  'node.c',
  'request.c',
  'watch.c',
)
