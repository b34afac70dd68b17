#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"), visibility("hidden"))) volatile unsigned short plugin_work_semaphore;

void work(int job) {
  if (plugin_work_semaphore)
    DTRACE_PROBE2(plugin, work, job, plugin_work_semaphore + 0);
}

__attribute__((constructor)) static void start(void) { work(0); }
