#include <stdio.h>

// Counts the lines of a file, up to `limit`. The early return leaves the file open.
int count_lines(const char *path, int limit) {
    FILE *file = fopen(path, "r");
    int lines = 0;
    for (int letter; (letter = getc(file)) != EOF;) {
        if (letter == '\n' && ++lines == limit) return lines;
    }
    fclose(file);
    return lines;
}
