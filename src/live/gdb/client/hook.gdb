# Has GDB show the restored program after `monitor restore N`.
# Each `1 / 0` fails in silence, before GDB can warn that the frame's language is not C.
define hookpost-monitor
  set $monitor_stack = 0
  frame apply 1 -q -s -- with language c -- set $monitor_stack = sizeof $rsp == 8 ? *(long *) 0x6d6f6e69746f7200 : 0, 1 / 0
  if $monitor_stack != 0
    thread apply all -q -s echo
    maintenance flush register-cache
    maintenance flush dcache
    set $monitor_thread = 0
    thread apply all -q -s -- with language c -- set $monitor_thread += ($rsp == $monitor_stack) * $_thread, 1 / 0
    thread $monitor_thread
  end
end
if $_thread != 0
  hookpost-monitor
end
