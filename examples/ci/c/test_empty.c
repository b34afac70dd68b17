int count_lines(const char *path, int limit);

int main(void) { return count_lines("/dev/null", 2) == 0 ? 0 : 1; }
