# Fast tracepoints cannot keep a balance for each account, so these only count and test the amount.
# GDB reports a hit only when the condition holds, hence the counter.
break main
continue
tvariable $checked = 0
ftrace *deposit if ($checked = $checked + 1) && amount < 0
ftrace *withdraw if ($checked = $checked + 1) && amount < 0
break finished
tstart
continue
tstop
printf "checked: %ld\n", $checked
kill
