"""Starts the command in its arguments, and checks account.prop in it from Frida's C callbacks."""

import sys
import threading

import frida

CALLBACKS = """
#include <gum/guminterceptor.h>

extern struct { long checked, overdrawn; struct { gsize key; long balance; } slots[256]; } table;

static void check(GumInvocationContext *call, long sign) {
  gsize account = call->cpu_context->rdi, slot = account * 0x9e3779b97f4a7c15u >> 56;
  while (table.slots[slot].key && table.slots[slot].key != account)
    slot = (slot + 1) % 256;
  table.slots[slot].key = account;
  table.overdrawn += (table.slots[slot].balance += sign * (long)call->cpu_context->rsi) < 0;
  table.checked++;
}
void deposit(GumInvocationContext *call) { check(call, 1); }
void withdraw(GumInvocationContext *call) { check(call, -1); }
"""

SCRIPT = """
const table = Memory.alloc(8192), callbacks = new CModule(`%s`, { table });
const address = name => Process.mainModule.enumerateSymbols().find(symbol => symbol.name == name).address;
for (const name of ["deposit", "withdraw"])
  Interceptor.attach(address(name), { onEnter: callbacks[name] });
Interceptor.attach(address("finished"), () => { send(table.readS64().toNumber()); recv(() => {}).wait(); });
"""

done = threading.Event()


def on_message(message: dict[str, object], _data: bytes | None) -> None:
    print("checked:", message.get("payload", message))
    done.set()


pid = frida.spawn(sys.argv[1:])
try:
    script = frida.attach(pid).create_script(SCRIPT % CALLBACKS)
    script.on("message", on_message)
    script.load()
    frida.resume(pid)
    done.wait(60)
finally:
    frida.kill(pid)
