"""The review block, and history as the refs tell it."""

BLOCK_START, BLOCK_END = "[baselinekit:v1]", "[/baselinekit]"
