"""The OpenFlow 1.3 data plane: sessions, rules, counters and hosts."""
