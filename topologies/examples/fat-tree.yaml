# The xWeaver paper's simulated network (section 6).
name: fat-tree
racks: 8
fixed: {kind: fat-tree, k: 4, gbps: 10}
optical: {ports: 1, gbps: 10}
