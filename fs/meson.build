sources += files('pipe/pipe.c', 'pipe/ring.c')
