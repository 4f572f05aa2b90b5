sources += files(
  'inherited.c',
  'io.c',
  'ring.c',
  'stream.c',
)
