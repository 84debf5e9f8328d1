"""The OpenFlow apps and their launcher: the only code that imports Ryu or os-ken."""
