sources += files('namespace/uts.c')
sources += files('system/machine.c')
sources += files('time/clock.c', 'time/clock_timer.c', 'time/posix_timer.c', 'time/process_timers.c', 'time/sleep.c', 'time/timespec.c')
sources += files('filter.c', 'boot/boot.c', 'boot/container.c', 'boot/mounts.c', 'boot/process.c')
