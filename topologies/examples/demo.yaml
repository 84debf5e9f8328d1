# The built-in fabric: what `xweaver demo` runs, and the controller when no file is named.
name: demo
racks: 8
fixed: {kind: leaf-spine, spines: 2, gbps: 10}
optical: {ports: 1, gbps: 100}
control: {period_s: 0.5}
