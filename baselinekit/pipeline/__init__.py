"""Change -> touched keys -> measurements -> results. `check`, `record` and `verify` are its three ends."""
