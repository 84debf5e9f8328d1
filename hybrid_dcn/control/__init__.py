"""The controller, with no I/O: its loop, the staged change, orders and the estimate of demand."""
