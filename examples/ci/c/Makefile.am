check_PROGRAMS = test_limit test_empty
test_limit_SOURCES = test_limit.c lines.c
test_empty_SOURCES = test_empty.c lines.c
TESTS = $(check_PROGRAMS)
