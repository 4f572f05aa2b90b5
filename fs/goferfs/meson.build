sources += files(
  'attributes.c',
  'change.c',
  'client.c',
  'descriptors.c',
  'directory.c',
  'follow.c',
  'goferfs.c',
  'idle.c',
  'lookup.c',
  'node.c',
  'request.c',
  'watch.c',
)
