sources += files(
  'namespace.c',
)
