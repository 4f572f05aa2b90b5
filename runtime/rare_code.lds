/* Parts of the libraries that a start does not run. The host maps 64 KiB around each page that is
   used, so only together do they stay out of an idle sandbox's memory. */
SECTIONS { .text.rare : {
*libjemalloc*:stats.*(.text)
*libjemalloc*:ckh.*(.text) *libjemalloc*:prof_data.*(.text) *libjemalloc*:prof_log.*(.text)
*libjemalloc*:prof_recent.*(.text) *libjemalloc*:hpdata.*(.text) *libgcc.a:*(.text)
*libc.a:regex.o(.text) *libc.a:fnmatch.o(.text) *libc.a:glob.o(.text)
*libc.a:gconv*(.text) *libc.a:vfw*(.text) *libc.a:wfileops.o(.text)
*libc.a:strtof*(.text) *libc.a:strtold*(.text) *libc.a:printf_fp*(.text)
*libc.a:dl-open.o(.text) *libc.a:dl-close.o(.text) *libc.a:dl-trampoline.o(.text)
*libc.a:res_query.o(.text) *libc.a:res_send.o(.text) *libc.a:dns-*(.text)
*libc.a:*-ssse3*(.text*) *libc.a:*-rtm*(.text*)
*libjemalloc*:ctl.*(.text) /* last, since a start runs the end of it */
} } INSERT AFTER .text;
