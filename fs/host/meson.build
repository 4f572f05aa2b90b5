sources += files(
  'inherited.c',
  'io.c',
  'stream.c',
)
