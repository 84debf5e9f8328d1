"""The `xweaver` command."""
