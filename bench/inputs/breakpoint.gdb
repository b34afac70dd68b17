# account.prop, checked from Python breakpoints. If $reads_arguments is 0, they only count.
python
balances = {}
checked = 0
reads_arguments = bool(gdb.convenience_variable("reads_arguments"))

class Probe(gdb.Breakpoint):
    def __init__(self, function, sign):
        super().__init__(function, internal=True)
        self.sign = sign

    def stop(self):
        global checked
        checked += 1
        if not reads_arguments:
            return False
        frame = gdb.selected_frame()
        account = int(frame.read_var("account"))
        balances[account] = balances.get(account, 0) + self.sign * int(frame.read_var("amount"))
        return balances[account] < 0

Probe("*deposit", 1)
Probe("*withdraw", -1)
end
run
python print("checked:", checked)
