// Writes to every page of 1 GiB, and then breaks the benchmark's property.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void filled(char *memory) {}

int main(void) {
  size_t size = 1 << 30;
  char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  // Huge pages would leave almost no page tables to copy.
  madvise(memory, size, MADV_NOHUGEPAGE);
  filled(memset(memory, 1, size));
}
