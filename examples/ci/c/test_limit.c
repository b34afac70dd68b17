int count_lines(const char *path, int limit);

int main(void) { return count_lines("/proc/self/status", 2) == 2 ? 0 : 1; }
