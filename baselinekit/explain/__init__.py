"""Why a key moved: lining up the operations of two runs, and telling a refactor from a change."""
