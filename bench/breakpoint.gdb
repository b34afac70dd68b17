# account.prop, checked from Python breakpoints.
python
balances = {}
checked = 0

class Probe(gdb.Breakpoint):
    def __init__(self, function, sign):
        super().__init__(function, internal=True)
        self.sign = sign

    def stop(self):
        global checked
        checked += 1
        frame = gdb.selected_frame()
        account = int(frame.read_var("account"))
        balances[account] = balances.get(account, 0) + self.sign * int(frame.read_var("amount"))
        return balances[account] < 0

Probe("*deposit", 1)
Probe("*withdraw", -1)
end
run
python print("checked:", checked)
