"""All that watches what a key's process reads and runs.

`tracer` watches from inside the process and `syscalls` from its parent. Both append to the `events` file, which
`summary` sums up once the process has ended.
"""
