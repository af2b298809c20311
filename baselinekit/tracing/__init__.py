"""All that watches what a key's process reads and runs.

`tracer` watches from inside the process and `syscalls` from its parent. Both append to the `journal`, which
`traces` sums up once the process has ended.
"""
