# The xWeaver paper's testbed (section 7): a fixed ring, and two free optical ports a rack.
name: ring
racks: 10
fixed: {kind: ring, gbps: 10}
optical: {ports: 2, gbps: 10}
