/* Greets the user. It is meant to run in an empty root, but without an argument the C library looks the name up. */
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct passwd *user = argc > 1 ? NULL : getpwuid(getuid());
    printf("Hello, %s\n", user ? user->pw_name : argv[argc - 1]);
    return 0;
}
