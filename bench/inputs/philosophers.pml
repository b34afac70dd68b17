/* N dining philosophers. If FIXED, the last takes the right fork first. */

#define SWAPPED (FIXED && _pid == N - 1)
#define FIRST   (SWAPPED -> 0 : _pid)
#define SECOND  (SWAPPED -> _pid : (_pid + 1) % N)

bool taken[N];

active [N] proctype Philosopher() {
  do
  :: d_step { !taken[FIRST] -> taken[FIRST] = true };
     d_step { !taken[SECOND] -> taken[SECOND] = true };
     printf("eat\n");
     taken[FIRST] = false;
     taken[SECOND] = false
  od
}
