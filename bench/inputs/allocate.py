"""Makes and drops small objects, and does little else. Prints the least number that it made."""

import json

ROUNDS, RECORDS = 40, 10_000

for _ in range(ROUNDS):
    records = [{"name": f"item {i}", "tags": [str(i), str(-i)], "price": i * 0.5} for i in range(RECORDS)]
    assert len(json.loads(json.dumps(records))) == RECORDS
print("objects:", ROUNDS * RECORDS * 8)
