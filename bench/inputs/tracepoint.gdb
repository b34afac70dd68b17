# Fast tracepoints cannot keep a balance for each account, so these only compare the amount with $least.
# GDB counts a hit only when the condition holds: a timed run has none, and a run with a high $least counts them all.
break main
continue
eval "ftrace *deposit if amount < %d", $least
eval "ftrace *withdraw if amount < %d", $least
break finished
tstart
continue
tstop
tstatus
kill
